"""Exporters spell some activations out in several nodes. One torch call is quicker, above all backwards."""

import math
from collections.abc import Mapping
from dataclasses import replace

from torch import Tensor

from auditor.models.onnx.graph import Graph
from auditor.models.onnx.ops import Node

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
        for op, pattern in _SPELLINGS:
            if fits(pattern, node.outputs[0], inputs := set[str]()) and len(inputs) == 1:
                return replace(node, op=op, inputs=tuple(inputs))
        return node

    return list(map(shortest, graph.nodes))
