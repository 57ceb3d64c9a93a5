"""Arithmetic, comparisons and activations."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.models.onnx.ops.table import (
    OPERATORS,
    Node,
    Operator,
    Unsupported,
    bounded,
    operator,
    straight_through,
    torch_dtype,
)


def _plain(function: Callable[..., Tensor]) -> Operator:
    return lambda node, x: function(x)


def _stepped(function: Callable[[Tensor], Tensor]) -> Operator:
    return lambda node, x: straight_through(x, function(x))


def _broadcast(function: Callable[[Tensor, Tensor], Tensor]) -> Operator:
    def pair(a: Tensor, b: Tensor) -> Tensor:
        _bound_broadcast(a, b)
        return function(a, b)

    return lambda node, *inputs: functools.reduce(pair, inputs)


def _bound_broadcast(*tensors: Tensor) -> None:
    if any(tensor.shape != tensors[0].shape for tensor in tensors):
        rank = max(tensor.dim() for tensor in tensors)
        bounded([max(sides) for sides in zip(*((1,) * (rank - t.dim()) + t.shape for t in tensors), strict=True)])


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


_UNARY: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs, "Cos": torch.cos, "Erf": torch.erf, "Exp": torch.exp, "HardSwish": F.hardswish,
    "Identity": lambda x: x, "IsNaN": torch.isnan, "Log": torch.log, "Mish": F.mish, "Neg": torch.neg,
    "Not": torch.logical_not, "Reciprocal": torch.reciprocal, "Relu": torch.relu, "Sigmoid": torch.sigmoid,
    "Sin": torch.sin, "Softplus": F.softplus, "Softsign": F.softsign, "Sqrt": torch.sqrt, "Tanh": torch.tanh,
}  # fmt: skip
_STEPS: dict[str, Callable[[Tensor], Tensor]] = {
    "Ceil": torch.ceil, "Floor": torch.floor, "Round": torch.round, "Sign": torch.sign,
}  # fmt: skip
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": torch.add, "And": torch.logical_and, "Div": _divide, "Equal": torch.eq, "Greater": torch.gt,
    "GreaterOrEqual": torch.ge, "Less": torch.lt, "LessOrEqual": torch.le, "Max": torch.maximum,
    "Min": torch.minimum, "Mul": torch.mul, "Or": torch.logical_or, "Pow": lambda a, b: torch.pow(a, b).to(a.dtype),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x), "Sub": torch.sub, "Sum": torch.add,
    "Xor": torch.logical_xor,
}  # fmt: skip
OPERATORS.update({name: _plain(function) for name, function in _UNARY.items()})
OPERATORS.update({name: _stepped(function) for name, function in _STEPS.items()})
OPERATORS.update({name: _broadcast(function) for name, function in _BINARY.items()})


@operator("Mean")
def mean(node: Node, *inputs: Tensor) -> Tensor:
    _bound_broadcast(*inputs)
    return functools.reduce(torch.add, inputs) / len(inputs)


@operator("Mod")
def mod(node: Node, a: Tensor, b: Tensor) -> Tensor:
    _bound_broadcast(a, b)
    return torch.fmod(a, b) if node.get("fmod") else torch.remainder(a, b)


@operator("Where")
def where(node: Node, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    _bound_broadcast(condition, a, b)
    return torch.where(condition, a, b)


@operator("Cast", "CastLike")
def cast(node: Node, x: Tensor, like: Tensor | None = None) -> Tensor:
    return x.to(torch_dtype(node.get("to")) if like is None else like.dtype)


@operator("Clip")
def clip(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    bounds = node.get("min", low), node.get("max", high)
    return x if bounds[0] is None and bounds[1] is None else torch.clamp(x, *bounds)


@operator("Dropout")
def dropout(node: Node, x: Tensor, *training: Tensor) -> list[Tensor]:
    if len(training) > 1 and training[1]:
        raise Unsupported("Dropout in training mode")
    return [x, torch.ones_like(x, dtype=torch.bool)]


@operator("LeakyRelu")
def leaky_relu(node: Node, x: Tensor) -> Tensor:
    return F.leaky_relu(x, node.get("alpha", 0.01))


@operator("Elu")
def elu(node: Node, x: Tensor) -> Tensor:
    return F.elu(x, node.get("alpha", 1.0))


@operator("Celu")
def celu(node: Node, x: Tensor) -> Tensor:
    return F.celu(x, node.get("alpha", 1.0))


@operator("Selu")
def selu(node: Node, x: Tensor) -> Tensor:
    return node.get("gamma", 1.05070102) * F.elu(x, node.get("alpha", 1.67326319))


@operator("HardSigmoid")
def hard_sigmoid(node: Node, x: Tensor) -> Tensor:
    return (node.get("alpha", 0.2) * x + node.get("beta", 0.5)).clamp(0, 1)


@operator("Gelu", "com.microsoft.Gelu")
def gelu(node: Node, x: Tensor) -> Tensor:
    return F.gelu(x, approximate=node.get("approximate", "none"))


@operator("Swish")
def swish(node: Node, x: Tensor) -> Tensor:
    return F.silu(x) if (alpha := node.get("alpha", 1.0)) == 1 else x * torch.sigmoid(alpha * x)


@operator("ImageScaler")
def image_scaler(node: Node, x: Tensor) -> Tensor:
    return x * node.get("scale", 1.0) + x.new_tensor(node.get("bias", [0.0])).view(-1, 1, 1)


@operator("Affine")
def affine(node: Node, x: Tensor) -> Tensor:
    return x * node.get("alpha", 1.0) + node.get("beta", 0.0)
