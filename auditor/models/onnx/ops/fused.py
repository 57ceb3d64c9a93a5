"""The operators that onnxruntime's optimisers fuse a graph into."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.models.onnx.ops.layers import gemm, matmul
from auditor.models.onnx.ops.quantised import dynamic_quantize, matmul_integer
from auditor.models.onnx.ops.shapes import gather
from auditor.models.onnx.ops.spatial import conv
from auditor.models.onnx.ops.table import OPERATORS, Node, Unsupported, bounded, operator

_PARAMETERS = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "Clip": ("min", "max")}
_ACTIVATIONS = {"Relu", "Sigmoid", "Tanh", "Elu", "Selu", "Softplus", "Softsign", "HardSwish", *_PARAMETERS}


def activated(node: Node, x: Tensor) -> Tensor:
    name = node.get("activation")
    if not name:
        return x
    if name not in _ACTIVATIONS:
        raise Unsupported(f"{node.op} with {name}")
    settings = dict(zip(_PARAMETERS.get(name, ()), node.get("activation_params", ()), strict=False))
    settings |= {
        key: value for key in ("alpha", "beta", "gamma") if (value := node.get(f"activation_{key}")) is not None
    }
    result = OPERATORS[name](replace(node, op=name, attributes=settings), x)
    assert isinstance(result, Tensor)
    return result


def _plus(x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else x + other


@operator("com.microsoft.FusedConv")
def fused_conv(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None, skip: Tensor | None = None) -> Tensor:
    return activated(node, _plus(conv(node, x, weight, bias), skip))


@operator("com.microsoft.FusedGemm")
def fused_gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    return activated(node, gemm(node, a, b, c))


@operator("com.microsoft.FusedMatMul")
def fused_matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    def arranged(x: Tensor, name: str) -> Tensor:
        x = x.movedim(0, -2) if node.get(f"transBatch{name}") else x
        return x.mT if node.get(f"trans{name}") and x.dim() > 1 else x

    return node.get("alpha", 1.0) * matmul(node, arranged(a, "A"), arranged(b, "B"))


@operator("com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def bias_gelu(node: Node, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.gelu(_plus(x, bias), approximate="tanh" if node.op.endswith("FastGelu") else "none")


@operator("com.microsoft.QuickGelu")
def quick_gelu(node: Node, x: Tensor) -> Tensor:
    return x * torch.sigmoid(node.get("alpha", 1.702) * x)


@operator("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, shift: Tensor | None = None, bias: Tensor | None = None
) -> list[Tensor]:
    total = _plus(x + skip, bias)
    return [*torch.native_layer_norm(total, total.shape[-1:], scale, shift, node.get("epsilon", 1e-12)), total]


@operator("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(node: Node, ids: Tensor, types: Tensor | None, words: Tensor, *rest: Tensor) -> list[Tensor]:
    places, segments, scale, shift, mask, positions = (*rest, None, None)[:6]
    assert places is not None
    total = gather(node, words, ids) + (
        places[: ids.shape[1]] if positions is None else gather(node, places, positions)
    )
    if types is not None and segments is not None:
        total = total + gather(node, segments, types)
    lengths = (torch.ones_like(ids) if mask is None else mask).sum(1)
    return [F.layer_norm(total, total.shape[-1:], scale, shift, node.get("epsilon", 1e-12)), lengths, total]


@operator("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    node: Node, a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, *rest: Tensor
) -> Tensor:
    a_zero, b_zero, bias = (*rest, None, None, None)[:3]
    return _plus(matmul_integer(node, a, b, a_zero, b_zero) * a_scale * b_scale, bias)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(node: Node, a: Tensor, b: Tensor, b_scale: Tensor, *rest: Tensor) -> Tensor:
    whole, scale, zero = dynamic_quantize(node, a)
    return matmul_integer_to_float(node, whole, b, scale, b_scale, zero, *rest)


@operator("com.microsoft.Attention")
def packed_attention(node: Node, x: Tensor, weights: Tensor, *rest: Tensor | None) -> Tensor:
    bias, mask, past, score_bias = (*rest, None, None, None, None)[:4]
    return _attend(node, _thirds(node, _plus(matmul(node, x, weights), bias)), mask, score_bias, past)


@operator("com.microsoft.QAttention")
def quantised_attention(node: Node, x: Tensor, weights: Tensor, bias: Tensor, *rest: Tensor) -> Tensor:
    mask, x_zero, weight_zero, past = (*rest[2:], None, None, None, None)[:4]
    projected = matmul_integer(node, x, weights, x_zero, weight_zero) * rest[0] * rest[1] + bias
    return _attend(node, _thirds(node, projected), mask, None, past)


@operator("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    node: Node, q: Tensor, k: Tensor | None = None, v: Tensor | None = None, *rest: Tensor
) -> Tensor:
    bias, mask, score_bias, past = (*rest, None, None, None, None)[:4]
    if k is None or v is None or k.dim() != 3:
        raise Unsupported("MultiHeadAttention with packed inputs")
    parts = [q, k, v]
    if bias is not None:
        parts = [part + own for part, own in zip(parts, bias.split([part.shape[2] for part in parts]), strict=True)]
    return _attend(node, parts, mask, score_bias, past)


def _thirds(node: Node, projected: Tensor) -> list[Tensor]:
    return list(projected.split(node.get("qkv_hidden_sizes") or projected.shape[2] // 3, 2))


def _attend(
    node: Node, parts: list[Tensor], mask: Tensor | None, score_bias: Tensor | None, past: Tensor | None
) -> Tensor:
    if past is not None or node.get("do_rotary") or node.get("unidirectional") or any(node.outputs[1:]):
        raise Unsupported(f"{node.op} as language models use it")
    q, k, v = (part.unflatten(2, (node.get("num_heads"), -1)).transpose(1, 2) for part in parts)
    bounded([*q.shape[:3], k.shape[2]])
    scores = _plus(q @ k.mT * (node.get("scale") or q.shape[3] ** -0.5), score_bias)
    if mask is not None:
        if mask.dim() == 1:  # the length of each text
            mask = torch.arange(k.shape[2], device=mask.device) < mask[:, None]
        hidden = (mask == 0).reshape(len(q), 1, -1, k.shape[2])
        scores = scores + hidden * node.get("mask_filter_value", -10000.0)
    return (scores.softmax(3).to(v.dtype) @ v).transpose(1, 2).flatten(2)
