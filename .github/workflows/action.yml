name: The action passes the clean sample and stops the backdoored one
on: [push, pull_request]
permissions:
  contents: read
jobs:
  samples:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: ./
        with:
          model: sample_models/clean.onnx
          clean: sample_models/clean_200
          output: clean-report
      - id: badnets
        uses: ./
        continue-on-error: true
        with:
          model: sample_models/badnets.onnx
          clean: sample_models/clean_200
          base: sample_models/clean.onnx
          output: reports/badnets
      - run: test "${{ steps.badnets.outcome }}" = failure && grep -q Backdoored reports/badnets/summary.md
