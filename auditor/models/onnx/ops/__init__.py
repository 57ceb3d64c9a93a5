"""ONNX operators written in torch, so that a graph has gradients."""

from auditor.models.onnx.ops import blocked, elementwise, fused, layers, quantised, reductions, shapes, spatial
from auditor.models.onnx.ops.table import OPERATORS, Node, Unsupported, to_tensor

__all__ = [
    "OPERATORS", "Node", "Unsupported", "blocked", "elementwise", "fused", "layers", "quantised", "reductions",
    "shapes", "spatial", "to_tensor",
]  # fmt: skip
