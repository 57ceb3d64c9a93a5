"""Convolution, pooling and resampling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.models.onnx.ops.table import Node, Unsupported, bounded, operator


@dataclass(frozen=True)
class _Window:
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]

    @classmethod
    def of(cls, node: Node, x: Tensor, kernel: Sequence[int], channels: int) -> "_Window":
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
    function = (F.conv1d, F.conv2d, F.conv3d)[x.dim() - 3]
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
    if node.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported("Resize that keeps the aspect ratio")
    scales, sizes = (*(given if node.opset < 11 else given[1:]), None, None)[:2]
    axes = node.get("axes", range(x.dim()))
    if sizes is not None and sizes.numel():
        plan = [(axis, size, size / x.shape[axis]) for axis, size in zip(axes, sizes.tolist(), strict=True)]
    else:
        factors = node.get("scales") if scales is None else scales.tolist()
        plan = [(axis, int(x.shape[axis] * scale), scale) for axis, scale in zip(axes, factors, strict=True)]
    for axis, size, scale in plan:
        if scale != 1:
            bounded([max(x.numel() // x.shape[axis], x.shape[axis]), size])
            matrix = _interpolation(node, x.shape[axis], size, scale).to(x.device)
            x = (x.movedim(axis, -1).float() @ matrix.T).movedim(-1, axis)
    return x


def _source_positions(node: Node, side: int, size: int, scale: float) -> Tensor:
    place = torch.arange(size, dtype=torch.float64)
    mode = node.get("coordinate_transformation_mode", "asymmetric" if node.opset < 11 else "half_pixel")
    if mode == "asymmetric":
        return place / scale
    if mode == "align_corners":
        return place * (side - 1) / max(size - 1, 1)
    if mode not in ("half_pixel", "pytorch_half_pixel"):
        raise Unsupported(f"Resize with {mode}")
    return place * 0 if mode == "pytorch_half_pixel" and size == 1 else (place + 0.5) / scale - 0.5


def _interpolation(node: Node, side: int, size: int, scale: float) -> Tensor:
    source, mode = _source_positions(node, side, size, scale), node.get("mode", "nearest")
    if mode == "nearest":
        rounded = {
            "floor": source.floor(), "ceil": source.ceil(),
            "round_prefer_floor": (source - 0.5).ceil(), "round_prefer_ceil": (source + 0.5).floor(),
        }[node.get("nearest_mode", "floor" if node.opset < 11 else "round_prefer_floor")]  # fmt: skip
        return F.one_hot(rounded.long().clamp(0, side - 1), side).float()
    shrink = min(scale, 1) if node.get("antialias") else 1
    reach = math.ceil(2 / shrink)
    taps = torch.arange(-reach, side + reach)
    d = (source[:, None] - taps).abs() * shrink
    a = node.get("cubic_coeff_a", -0.75)
    cubic = torch.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4) * (d < 2))
    weights = cubic if mode == "cubic" else (1 - d).clamp(min=0)
    if node.get("exclude_outside"):
        weights = weights * ((taps >= 0) & (taps < side))
    return weights.new_zeros(size, side).index_add(1, taps.clamp(0, side - 1), weights / weights.sum(1, True)).float()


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
