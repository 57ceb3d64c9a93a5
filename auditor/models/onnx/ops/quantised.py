"""int8 graphs. Quantised activations stay floats that hold whole numbers, so gradients pass straight through."""

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.models.onnx.ops.layers import gemm, matmul
from auditor.models.onnx.ops.spatial import average_pool, conv
from auditor.models.onnx.ops.table import (
    OPERATORS,
    Node,
    Operator,
    Unsupported,
    operator,
    straight_through,
    torch_dtype,
)

ROUNDING = "bdaudit.Rounding"


def _along(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    if parameter.numel() == 1:
        return parameter.reshape(())
    return parameter.reshape([-1] + [1] * (x.dim() - 1 - axis % x.dim())) if parameter.dim() == 1 else parameter


def _centred(x: Tensor, zero: Tensor | None, axis: int = 1) -> Tensor:
    return x.float() if zero is None else x.float() - _along(zero, x, axis).float()


def _real(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 1) -> Tensor:
    return _centred(x, zero, axis) * _along(scale, x, axis)


def _whole(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 1) -> Tensor:
    limits = torch.iinfo(torch.uint8 if zero is None or zero.is_floating_point() else zero.dtype)
    steps = x / _along(scale, x, axis)
    rounded = straight_through(steps, steps.round())
    return (rounded if zero is None else rounded + _along(zero, x, axis)).clamp(limits.min, limits.max)


@operator("QuantizeLinear", "DequantizeLinear")
def convert(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    if node.get("block_size"):
        raise Unsupported("blocked quantisation")
    if node.op == "DequantizeLinear":
        return _real(x, scale, zero, node.get("axis", 1))
    if zero is None and node.get("output_dtype"):
        zero = torch.zeros((), dtype=torch_dtype(node.get("output_dtype")))
    return _whole(x, scale, zero, node.get("axis", 1))


@operator(ROUNDING)
def rounding(node: Node, x: Tensor) -> Tensor:
    """A quantiser and its reverse. The ends lie just outside the range, so that a value on one keeps its gradient."""
    scale = node.get("scale")
    result = F.hardtanh(x.float(), (node.get("least") - 0.4) * scale, (node.get("most") + 0.4) * scale)
    result.detach().div_(scale).round_().mul_(scale)
    return result


@operator("DynamicQuantizeLinear")
def dynamic_quantize(node: Node, x: Tensor) -> list[Tensor]:
    x = x.float()
    low, high = x.detach().min().clamp(max=0), x.detach().max().clamp(min=0)
    scale = torch.where(high > low, (high - low) / 255, 1.0)
    zero = (-low / scale).clamp(0, 255).round()
    return [_whole(x, scale, zero), scale, zero]


@operator("ConvInteger")
def conv_integer(
    node: Node, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    return conv(node, _centred(x, x_zero), _centred(w, w_zero, 0))


@operator("MatMulInteger")
def matmul_integer(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return matmul(node, _centred(a, a_zero, -2), _centred(b, b_zero, -1))


@operator("QLinearConv")
def qlinear_conv(node: Node, *inputs: Tensor) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    real_bias = bias[0] * x_scale * w_scale if bias and bias[0] is not None else None
    return _whole(conv(node, _real(x, x_scale, x_zero), _real(w, w_scale, w_zero, 0), real_bias), scale, zero)


@operator("QLinearMatMul")
def qlinear_matmul(node: Node, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    return _whole(matmul(node, _real(a, a_scale, a_zero, -2), _real(b, b_scale, b_zero, -1)), scale, zero)


@operator("com.microsoft.QGemm")
def qgemm(node: Node, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, *rest = inputs
    bias, scale, zero = (*rest, None, None, None)[:3]
    real_bias = None if bias is None else bias * a_scale * b_scale * node.get("alpha", 1.0)
    product = gemm(
        node, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero, 0 if node.get("transB") else 1), real_bias
    )
    return product if scale is None else _whole(product, scale, zero)


@operator("com.microsoft.QLinearConcat")
def qlinear_concat(node: Node, scale: Tensor, zero: Tensor, *parts: Tensor) -> Tensor:
    real = [_real(parts[n], parts[n + 1], parts[n + 2]) for n in range(0, len(parts), 3)]
    return _whole(torch.cat(real, node.get("axis")), scale, zero)


def _qlinear(function: Operator, operands: int) -> Operator:
    """onnxruntime's own int8 form of a float operator: each operand, then the result, with a scale and a zero."""

    def run(node: Node, *inputs: Tensor) -> Tensor:
        if node.get("channels_last"):
            raise Unsupported(f"{node.op} with channels last")
        result = function(node, *(_real(inputs[3 * n], inputs[3 * n + 1], inputs[3 * n + 2]) for n in range(operands)))
        assert isinstance(result, Tensor)
        return _whole(result, inputs[3 * operands], inputs[3 * operands + 1])

    return run


for _name, _operands in {"Add": 2, "Mul": 2, "GlobalAveragePool": 1, "LeakyRelu": 1, "Sigmoid": 1}.items():
    OPERATORS[f"com.microsoft.QLinear{_name}"] = _qlinear(
        lambda node, *x, _name=_name: OPERATORS[_name](node, *x), _operands
    )
OPERATORS["com.microsoft.QLinearAveragePool"] = _qlinear(average_pool, 1)
OPERATORS["com.microsoft.QLinearSoftmax"] = _qlinear(lambda node, x: x.softmax(node.get("axis", -1)), 1)
