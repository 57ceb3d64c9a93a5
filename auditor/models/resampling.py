"""Resizing, cropping and pooling as a model does them, in plain data that can be stored."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

Size = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Kernel:
    """An interpolation, in the terms of ONNX's Resize, which cover torch's and TensorFlow's."""

    mode: str = "linear"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    antialias: bool = False
    cubic: float = -0.75
    exclude_outside: bool = False

    def along(self, x: Tensor, axis: int, size: int, scale: float) -> Tensor:
        matrix = self._matrix(x.shape[axis], size, scale).to(x.device)
        return (x.movedim(axis, -1).float() @ matrix.T).movedim(-1, axis)

    def _positions(self, side: int, size: int, scale: float) -> Tensor:
        place = torch.arange(size, dtype=torch.float64)
        if self.coordinates == "asymmetric":
            return place / scale
        if self.coordinates == "align_corners":
            return place * (side - 1) / max(size - 1, 1)
        if self.coordinates == "tf_half_pixel_for_nn":
            return (place + 0.5) / scale
        return place * 0 if self.coordinates == "pytorch_half_pixel" and size == 1 else (place + 0.5) / scale - 0.5

    def _matrix(self, side: int, size: int, scale: float) -> Tensor:
        source = self._positions(side, size, scale)
        if self.mode == "nearest":
            source = source.round(decimals=4)  # a scale in single precision must not move a pixel
            rounded = {
                "floor": source.floor(), "ceil": source.ceil(),
                "round_prefer_floor": (source - 0.5).ceil(), "round_prefer_ceil": (source + 0.5).floor(),
            }[self.rounding]  # fmt: skip
            return F.one_hot(rounded.long().clamp(0, side - 1), side).float()
        shrink = min(scale, 1) if self.antialias else 1
        reach = math.ceil(2 / shrink)
        taps = torch.arange(-reach, side + reach)
        d, a = (source[:, None] - taps).abs() * shrink, self.cubic
        cubic = torch.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4) * (d < 2))
        weights = cubic if self.mode == "cubic" else (1 - d).clamp(min=0)
        if self.exclude_outside:
            weights = weights * ((taps >= 0) & (taps < side))
        weights = weights / weights.sum(1, True)
        return weights.new_zeros(size, side).index_add(1, taps.clamp(0, side - 1), weights).float()


@dataclass(frozen=True)
class Resize:
    size: Size
    kernel: Kernel
    scales: tuple[float, float] | None = None  # if the model states them: they need not be the ratio of the sizes

    def __call__(self, images: Tensor) -> Tensor:
        for axis in (0, 1):
            scale = self.scales[axis] if self.scales else self.size[axis] / images.shape[2 + axis]
            if scale != 1:
                images = self.kernel.along(images, 2 + axis, self.size[axis], scale)
        return images


@dataclass(frozen=True)
class Crop:
    size: Size
    start: Size
    stride: Size

    @classmethod
    def observed(cls, picked: Tensor, source: Size) -> Self:
        """The crop that turned `numbered_pixels(source)` into `picked`."""
        first, last = (divmod(int(picked[0, 0, corner, corner]), source[1]) for corner in (0, -1))
        height, width = picked.shape[2:]
        stride = (last[0] - first[0]) // max(height - 1, 1), (last[1] - first[1]) // max(width - 1, 1)
        return cls((height, width), first, (max(stride[0], 1), max(stride[1], 1)))

    def __call__(self, images: Tensor) -> Tensor:
        rest = images[:, :, self.start[0] :: self.stride[0], self.start[1] :: self.stride[1]]
        return rest[:, :, : self.size[0], : self.size[1]]


@dataclass(frozen=True)
class Pool:
    size: Size
    largest: bool

    def __call__(self, images: Tensor) -> Tensor:
        return F.adaptive_max_pool2d(images, self.size) if self.largest else F.adaptive_avg_pool2d(images, self.size)


Resampling = Resize | Crop | Pool


def numbered_pixels(shape: Sequence[int]) -> Tensor:
    """An NCHW batch in which each pixel holds its own position."""
    return torch.arange(shape[2] * shape[3], dtype=torch.float32).view(*shape[2:]).expand(*shape)


def resampled(images: Tensor, steps: Sequence[Resampling]) -> Tensor:
    for step in steps:
        images = step(images)
    return images


def with_tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has only lists."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}


def resampling_from_dict(stored: Mapping[str, Any]) -> Resampling:
    values = with_tuples(stored)
    if "kernel" in values:
        return Resize(values["size"], Kernel(**values["kernel"]), values["scales"])
    return Crop(**values) if "start" in values else Pool(**values)
