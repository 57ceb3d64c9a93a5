"""Exporters spell some activations, and the rounding of int8 graphs, out in several nodes. One call is quicker."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from auditor.models.onnx.graph import Graph
from auditor.models.onnx.ops import Node
from auditor.models.onnx.ops.quantised import ROUNDING

# A constant, an operator on patterns, or None for the activation's input.
type Pattern = float | tuple[str | Pattern, ...] | None
_ERF: Pattern = ("Add", ("Erf", ("Div", None, math.sqrt(2))), 1.0)
_SPELLINGS: tuple[tuple[str, Pattern], ...] = (
    ("Swish", ("Mul", None, ("Sigmoid", None))),
    ("Gelu", ("Mul", ("Mul", None, _ERF), 0.5)),
    ("Gelu", ("Mul", None, ("Mul", 0.5, _ERF))),
    ("Gelu", ("Mul", ("Mul", None, 0.5), _ERF)),
)


def fused(graph: Graph, constants: Mapping[str, object]) -> list[Node]:
    """The graph's nodes. The last one of each activation reads its input directly, so the others may be left out."""

    def fits(pattern: str | Pattern, name: str, inputs: set[str]) -> bool:
        if pattern is None:
            inputs.add(name)
            return True
        if not isinstance(pattern, tuple):
            value = constants.get(name)
            is_fixed = isinstance(value, Tensor) and value.dim() == 0 and not value.requires_grad
            return is_fixed and math.isclose(float(value), float(pattern), rel_tol=1e-6)  # type: ignore[arg-type]
        node = graph.producer.get(name)
        if node is None or (node.op, len(node.inputs)) != (pattern[0], len(pattern) - 1):
            return False
        return all(fits(part, each, inputs) for part, each in zip(pattern[1:], node.inputs, strict=True))

    def shortest(node: Node) -> Node:
        if rounding := _rounding(node, graph, constants):
            return rounding
        for op, pattern in _SPELLINGS:
            if fits(pattern, node.outputs[0], inputs := set[str]()) and len(inputs) == 1:
                return replace(node, op=op, inputs=tuple(inputs))
        return node

    return list(map(shortest, graph.nodes))


def _rounding(node: Node, graph: Graph, constants: Mapping[str, object]) -> Node | None:
    """In place of a node that only undoes a quantiser with one fixed scale."""
    before = graph.producer.get(node.inputs[0]) if node.op == "DequantizeLinear" else None
    if not before or (before.op, len(before.inputs), before.inputs[1:]) != ("QuantizeLinear", 3, node.inputs[1:]):
        return None
    scale, zero = map(constants.get, node.inputs[1:])
    if not (isinstance(scale, Tensor) and isinstance(zero, Tensor)) or (scale.numel(), zero.numel()) != (1, 1):
        return None
    if zero.is_floating_point() or scale.requires_grad or not scale > 0:
        return None
    limits = torch.iinfo(zero.dtype)
    attributes = {"scale": float(scale), "least": limits.min - int(zero), "most": limits.max - int(zero)}
    return replace(node, op=ROUNDING, inputs=before.inputs[:1], attributes=attributes)
