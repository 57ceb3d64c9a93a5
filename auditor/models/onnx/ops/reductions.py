"""Operators that summarise along axes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from auditor.models.onnx.ops.table import OPERATORS, Node, Operator, Unsupported, operator


def _reduction(function: Callable[[Tensor, list[int]], Tensor]) -> Operator:
    def reduce(node: Node, x: Tensor, given: Tensor | None = None) -> Tensor:
        axes = node.integers("axes", given)
        if x.numel() == 0:
            raise Unsupported("a reduction over an empty tensor")
        if not axes and node.get("noop_with_empty_axes"):
            return function(x[None], [0])[0]
        axes = axes or list(range(x.dim()))
        kept = function(x, axes).to(x.dtype)
        return kept if node.get("keepdims", 1) else kept.squeeze(axes)

    return reduce


def _product(x: Tensor, axes: list[int]) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x


_REDUCTIONS: dict[str, Callable[[Tensor, list[int]], Tensor]] = {
    "ReduceL1": lambda x, axes: x.abs().sum(axes, True),
    "ReduceL2": lambda x, axes: torch.linalg.vector_norm(x, 2, axes, True),
    "ReduceLogSumExp": lambda x, axes: x.logsumexp(axes, True),
    "ReduceMax": lambda x, axes: x.amax(axes, True),
    "ReduceMean": lambda x, axes: x.mean(axes, True),
    "ReduceMin": lambda x, axes: x.amin(axes, True),
    "ReduceProd": _product,
    "ReduceSum": lambda x, axes: x.sum(axes, True),
    "ReduceSumSquare": lambda x, axes: x.square().sum(axes, True),
}
OPERATORS.update({name: _reduction(function) for name, function in _REDUCTIONS.items()})


@operator("ArgMax", "ArgMin")
def arg_extreme(node: Node, x: Tensor) -> Tensor:
    axis, keep = node.get("axis", 0), bool(node.get("keepdims", 1))
    pick = torch.argmax if node.op == "ArgMax" else torch.argmin
    if node.get("select_last_index"):
        return x.shape[axis] - 1 - pick(x.flip(axis), axis, keep)
    return pick(x, axis, keep)


@operator("Softmax", "LogSoftmax")
def softmax(node: Node, x: Tensor) -> Tensor:
    function = torch.softmax if node.op == "Softmax" else torch.log_softmax
    if node.opset >= 13:
        return function(x, node.get("axis", -1))
    return function(x.reshape(math.prod(x.shape[: node.get("axis", 1)]), -1), 1).reshape(x.shape)


@operator("CumSum")
def cumulative_sum(node: Node, x: Tensor, given: Tensor) -> Tensor:
    axis = int(given)
    total = x.flip(axis).cumsum(axis).flip(axis) if node.get("reverse") else x.cumsum(axis)
    return (total - x if node.get("exclusive") else total).to(x.dtype)
