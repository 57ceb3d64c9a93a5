"""Matrix products and normalisations."""

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.models.onnx.ops.table import Node, Unsupported, bounded, operator


@operator("MatMul")
def matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    if a.dim() > 1 and b.dim() > 1:
        bounded([*max(a.shape[:-2], b.shape[:-2], key=torch.Size.numel), a.shape[-2], b.shape[-1]])
    return a @ b.to(a.dtype)


@operator("Gemm")
def gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    product = node.get("alpha", 1.0) * matmul(
        node, a.mT if node.get("transA") else a, b.mT if node.get("transB") else b
    )
    return product if c is None else product + node.get("beta", 1.0) * c


@operator("Einsum")
def einsum(node: Node, *operands: Tensor) -> Tensor:
    bounded(torch.einsum(node.get("equation"), *(torch.empty(o.shape, device="meta") for o in operands)).shape)
    return torch.einsum(node.get("equation"), *operands)


@operator("BatchNormalization")
def batch_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    if node.get("training_mode"):
        raise Unsupported("BatchNormalization in training mode")
    gain = scale * torch.rsqrt(variance + node.get("epsilon", 1e-5))
    shape = (-1,) + (1,) * (x.dim() - 2)
    return torch.addcmul((bias - mean * gain).to(x.dtype).view(shape), x, gain.to(x.dtype).view(shape))


@operator("InstanceNormalization", "GroupNormalization")
def group_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    repeats = x.shape[1] // len(scale)  # opset 18 gives one scale a group
    scale, bias = scale.repeat_interleave(repeats), bias.repeat_interleave(repeats)
    return F.group_norm(x.contiguous(), node.get("num_groups", x.shape[1]), scale, bias, node.get("epsilon", 1e-5))


@operator("LayerNormalization")
def layer_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> tuple[Tensor, ...]:
    shape = x.shape[node.get("axis", -1) :]
    shift = None if bias is None else bias.expand(shape)
    return torch.native_layer_norm(x, shape, scale.expand(shape), shift, node.get("epsilon", 1e-5))


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(node: Node, x: Tensor, scale: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[node.get("axis", -1) :], eps=node.get("epsilon", 1e-5)) * scale


@operator("LRN")
def local_response_norm(node: Node, x: Tensor) -> Tensor:
    if node.get("size") % 2 == 0:
        raise Unsupported("LRN with an even size")
    return F.local_response_norm(
        x, node.get("size"), node.get("alpha", 1e-4), node.get("beta", 0.75), node.get("bias", 1.0)
    )


@operator("Attention")
def attention(node: Node, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *cache: Tensor | None) -> Tensor:
    known = {"q_num_heads", "kv_num_heads", "scale", "is_causal", "softcap", "qk_matmul_output_mode"}
    causal_or_capped = node.get("is_causal") or node.get("softcap") or set(node.attributes) - known
    if causal_or_capped or any(node.outputs[1:]) or any(part is not None for part in cache):
        raise Unsupported("Attention as language models use it")
    packed = q.dim() == 3
    if packed:
        heads = node.get("q_num_heads"), node.get("kv_num_heads"), node.get("kv_num_heads")
        q, k, v = (part.unflatten(2, (count, -1)).transpose(1, 2) for part, count in zip((q, k, v), heads, strict=True))
    bounded([*q.shape[:3], k.shape[2]])
    mixed = F.scaled_dot_product_attention(q, k, v, mask, scale=node.get("scale"), enable_gqa=q.shape[1] != k.shape[1])
    return mixed.transpose(1, 2).flatten(2) if packed else mixed
