"""onnxruntime's NCHWc operators, which its default optimisation level writes on x86 processors.

Only the kernels need reordering: the values stay plain NCHW here, with the same padding of their channels.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.models.onnx.ops.fused import fused_conv
from auditor.models.onnx.ops.spatial import resize
from auditor.models.onnx.ops.table import OPERATORS, Node, operator

DOMAIN = "com.microsoft.nchwc"
# The file does not state it. Like onnxruntime, this assumes a processor like the one that wrote the file.
_BLOCK = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8


@operator(f"{DOMAIN}.ReorderInput")
def reorder_input(node: Node, x: Tensor) -> Tensor:
    x = x.movedim(-1, 1) if node.get("channels_last") else x
    return F.pad(x, (0, 0, 0, 0, 0, -x.shape[1] % _BLOCK))


@operator(f"{DOMAIN}.ReorderOutput")
def reorder_output(node: Node, x: Tensor) -> Tensor:
    x = x[:, : node.get("channels")]
    return x.movedim(1, -1) if node.get("channels_last") else x


@operator(f"{DOMAIN}.Conv")
def blocked_conv(node: Node, x: Tensor, weight: Tensor, *rest: Tensor | None) -> Tensor:
    outputs, inputs, height, width = weight.shape
    if inputs < _BLOCK:  # a depthwise convolution, or the first one
        plain = weight.reshape(-1, inputs, height, width, _BLOCK).permute(0, 4, 1, 2, 3)
    else:
        plain = weight.reshape(outputs // _BLOCK, -1, height, width, _BLOCK, _BLOCK).permute(0, 5, 1, 4, 2, 3)
    return fused_conv(node, x, plain.reshape(weight.shape), *rest)


@operator(f"{DOMAIN}.Upsample")
def upsample(node: Node, x: Tensor) -> Tensor:
    return resize(replace(node, opset=1), x)


def _pool(node: Node, x: Tensor) -> Tensor:
    name = node.op.removeprefix(f"{DOMAIN}.")
    result = OPERATORS[name](replace(node, op=name), x)
    assert isinstance(result, Tensor)
    return result


operator(*(f"{DOMAIN}.{scope}{kind}Pool" for scope in ("", "Global") for kind in ("Max", "Average")))(_pool)
