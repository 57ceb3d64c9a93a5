"""Convolution, pooling and resampling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.models.convolution import convolve
from auditor.models.onnx.ops.table import Node, Unsupported, bounded, operator
from auditor.models.resampling import Kernel


@dataclass(frozen=True)
class _Window:
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]

    @classmethod
    def of(cls, node: Node, x: Tensor, kernel: Sequence[int], channels: int) -> _Window:
        rank = len(kernel)
        strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
        pads, mode = node.get("pads", [0] * 2 * rank), node.get("auto_pad", "NOTSET")
        before, after = pads[:rank], pads[rank:]
        if mode.startswith("SAME"):
            axes = zip(x.shape[2:], kernel, strides, dilations, strict=True)
            totals = [max((math.ceil(n / s) - 1) * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in axes]
            before = [(total + (mode == "SAME_LOWER")) // 2 for total in totals]
            after = [total - first for total, first in zip(totals, before, strict=True)]
        padded = [n + b + a for n, b, a in zip(x.shape[2:], before, after, strict=True)]
        bounded([len(x), max(x.shape[1], channels // math.prod(strides)), *padded])
        return cls(strides, dilations, before, after)

    def pad(self, x: Tensor, fill: float) -> Tensor:
        return F.pad(x, [n for pair in zip(self.before[::-1], self.after[::-1], strict=True) for n in pair], value=fill)

    def suits_torch_pooling(self, kernel: Sequence[int]) -> bool:
        return self.before == self.after and all(2 * p <= k for p, k in zip(self.before, kernel, strict=True))


@operator("Conv")
def conv(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    window = _Window.of(node, x, weight.shape[2:], len(weight))
    x, padding = (x, window.before) if window.before == window.after else (window.pad(x, 0), 0)
    function = (F.conv1d, convolve, F.conv3d)[x.dim() - 3]
    # Autocast does not reach inside vmap, so the kernel's precision decides.
    x, bias = x.to(weight.dtype), None if bias is None else bias.to(weight.dtype)
    return function(x, weight, bias, window.strides, padding, window.dilations, node.get("group", 1))


@operator("MaxPool")
def max_pool(node: Node, x: Tensor) -> Tensor:
    if any(node.outputs[1:]):
        raise Unsupported("MaxPool with indices")
    kernel = node.get("kernel_shape")
    window = _Window.of(node, x, kernel, x.shape[1])
    values = x if x.is_floating_point() else x.float()
    values, padding = (
        (values, window.before) if window.suits_torch_pooling(kernel) else (window.pad(values, -math.inf), 0)
    )
    function = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[x.dim() - 3]
    return function(values, kernel, window.strides, padding, window.dilations, bool(node.get("ceil_mode"))).to(x.dtype)


@operator("AveragePool")
def average_pool(node: Node, x: Tensor) -> Tensor:
    kernel, ceil, count_pads = (
        node.get("kernel_shape"),
        bool(node.get("ceil_mode")),
        bool(node.get("count_include_pad")),
    )
    window = _Window.of(node, x, kernel, x.shape[1])
    if max(window.dilations) > 1:
        raise Unsupported("dilated AveragePool")
    function = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[x.dim() - 3]
    if window.suits_torch_pooling(kernel):
        return function(x, kernel, window.strides, window.before, ceil, count_pads)
    mean = function(window.pad(x, 0), kernel, window.strides, 0, ceil)
    return (
        mean
        if count_pads
        else mean / function(window.pad(torch.ones_like(x[:1, :1]), 0), kernel, window.strides, 0, ceil)
    )


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, x: Tensor) -> Tensor:
    axes = list(range(2, x.dim()))
    return x.amax(axes, True) if node.op == "GlobalMaxPool" else x.mean(axes, True)


@operator("Resize", "Upsample")
def resize(node: Node, x: Tensor, *given: Tensor | None) -> Tensor:
    """One interpolation matrix an axis, which covers every mode with one differentiable form."""
    kernel = kernel_of(node)
    for axis, size, scale in resize_plan(node, x, *given):
        if scale != 1:
            bounded([max(x.numel() // x.shape[axis], x.shape[axis]), size])
            x = kernel.along(x, axis, size, scale)
    return x


def resize_plan(node: Node, x: Tensor, *given: Tensor | None) -> list[tuple[int, int, float]]:
    """Each axis, with its new size and its scale."""
    scales, sizes = (*(given if node.opset < 11 else given[1:]), None, None)[:2]
    axes = node.get("axes", range(x.dim()))
    if sizes is None or not sizes.numel():
        factors = node.get("scales") if scales is None else scales.tolist()
        # onnxruntime multiplies in single precision, which can reach a whole number that double precision misses.
        sides = [int(np.float32(x.shape[axis]) * np.float32(scale)) for axis, scale in zip(axes, factors, strict=True)]
        return list(zip(axes, sides, factors, strict=True))
    plan = [(axis, size, size / x.shape[axis]) for axis, size in zip(axes, sizes.tolist(), strict=True)]
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return plan
    scale = (min if policy == "not_larger" else max)(scale for _, _, scale in plan)
    return [(axis, int(x.shape[axis] * scale + 0.5), scale) for axis in axes]


def kernel_of(node: Node) -> Kernel:
    is_old = node.opset < 11
    coordinates = node.get("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
    if coordinates not in ("asymmetric", "align_corners", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn"):
        raise Unsupported(f"Resize with {coordinates}")
    return Kernel(
        mode=node.get("mode", "nearest"),
        coordinates=coordinates,
        rounding=node.get("nearest_mode", "floor" if is_old else "round_prefer_floor"),
        antialias=bool(node.get("antialias")),
        cubic=node.get("cubic_coeff_a", -0.75),
        exclude_outside=bool(node.get("exclude_outside")),
    )


@operator("Crop")
def crop(node: Node, x: Tensor) -> Tensor:
    left, top, right, bottom = node.get("border")
    height, width = node.get("scale") or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return x[:, :, top : top + height, left : left + width]


@operator("CenterCropPad")
def centre_crop(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    for axis, size in zip(node.get("axes", range(x.dim())), shape.tolist(), strict=True):
        margin = x.shape[axis] - size
        if margin >= 0:
            x = x.narrow(axis, margin // 2, size)
        else:
            bounded([x.numel() // x.shape[axis], size])
            x = F.pad(x.movedim(axis, -1), (-margin // 2, -margin - -margin // 2)).movedim(-1, axis)
    return x


@operator("GridSample")
def grid_sample(node: Node, x: Tensor, grid: Tensor) -> Tensor:
    bounded([*x.shape[:2], *grid.shape[1:-1]])
    mode = node.get("mode", "linear")
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return F.grid_sample(
        x.to(grid.dtype), grid, mode, node.get("padding_mode", "zeros"), bool(node.get("align_corners"))
    )


@operator("AffineGrid")
def affine_grid(node: Node, theta: Tensor, size: Tensor) -> Tensor:
    return F.affine_grid(theta, bounded(size.tolist()), bool(node.get("align_corners")))
