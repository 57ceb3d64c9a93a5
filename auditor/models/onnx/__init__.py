"""ONNX files: read safely, run differentiably in torch, and run on onnxruntime as the reference."""

import os

# onnxruntime reads this once, when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
