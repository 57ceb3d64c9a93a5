"""Writes a module as ONNX with a dynamic batch."""

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn


def export_onnx(module: nn.Module, example: Tensor, path: Path, opset: int = 17) -> Path:
    """The tracing exporter: it takes a fraction of a second, and writes no local path into the file."""
    axes = {"pixels": {0: "batch"}, "logits": {0: "batch"}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, (example,), path, input_names=["pixels"], output_names=["logits"], dynamic_axes=axes,
            opset_version=opset, dynamo=False,
        )  # fmt: skip
    return path
