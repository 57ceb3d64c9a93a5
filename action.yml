name: bdaudit
description: Audits classifiers for backdoors, and fails the job if one is found.
branding:
  icon: shield
  color: red
inputs:
  model:
    description: A model file, a folder of models, hf://owner/name or a manifest.
    required: true
  clean:
    description: About 200 clean images or texts. Leave it out if bdaudit.toml or the manifest names them.
    default: ""
  base:
    description: A model that you already trust, to compare with. A file, a model folder or hf://owner/name.
    default: ""
  arguments:
    description: Further options for `bdaudit scan`, separated by spaces.
    default: ""
  extras:
    description: Set to `hub` for Hugging Face and text models.
    default: ""
  output:
    description: The folder for the reports, which is also uploaded as an artifact of that name, with - for each /.
    default: bdaudit-report
outputs:
  sarif:
    description: The SARIF file.
    value: ${{ inputs.output }}/result.sarif
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.14"
        update-environment: false
    - id: key
      shell: bash
      run: echo "dependencies=$(cksum < "$GITHUB_ACTION_PATH/pyproject.toml" | cut -d ' ' -f 1)" >> "$GITHUB_OUTPUT"
    # Saved apart from the job's outcome, since a gate that fails should not install torch again.
    - id: cache
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/bdaudit
        key: bdaudit-${{ runner.os }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-${{ inputs.extras }}-${{ steps.key.outputs.dependencies }}
    - name: Install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        cd "$RUNNER_TEMP"
        "$PYTHON" -m venv bdaudit
        bdaudit/bin/pip install --quiet torch torchvision --index-url https://download.pytorch.org/whl/cpu
        bdaudit/bin/pip install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/bdaudit
        key: ${{ steps.cache.outputs.cache-primary-key }}
    - name: Scan
      id: scan
      shell: bash
      env:
        MODEL: ${{ inputs.model }}
        CLEAN: ${{ inputs.clean }}
        BASE: ${{ inputs.base }}
        ARGUMENTS: ${{ inputs.arguments }}
        OUT: ${{ inputs.output }}
      run: |
        # An artifact's name may hold no slash, nor the other characters that Windows bars from a file's.
        echo "artifact=$(printf %s "$OUT" | tr '/\\":<>|*?\r\n' -)" >> "$GITHUB_OUTPUT"
        mkdir -p -- "$OUT"
        read -ra options <<< "${ARGUMENTS//$'\n'/ }"
        status=0
        "$RUNNER_TEMP/bdaudit/bin/bdaudit" scan ${CLEAN:+--clean "$CLEAN"} ${BASE:+--base "$BASE"} \
          -o "$OUT/report.html" --json "$OUT/result.json" --sarif "$OUT/result.sarif" --markdown "$OUT/summary.md" \
          "${options[@]}" -- "$MODEL" || status=$?
        if [ -f "$OUT/summary.md" ]; then cat "$OUT/summary.md" >> "$GITHUB_STEP_SUMMARY"; fi
        exit "$status"
    - if: ${{ !cancelled() && steps.scan.outputs.artifact }}
      uses: actions/upload-artifact@v6
      with:
        name: ${{ steps.scan.outputs.artifact }}
        path: ${{ inputs.output }}
