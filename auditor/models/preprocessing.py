"""The step from raw pixels, RGB in [0, 1], to what a model expects."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from auditor.models.framing import Framing
from auditor.models.resampling import Resampling, Size, resampled, resampling_from_dict, with_tuples
from auditor.models.shrinking import Shrinking

PHOTO_SIDE = 128  # from here up, a model is taken to follow ImageNet's habits, and each pass is costly
StatedTask = Literal["single-label", "multi-label", "regression", "embedding"]


@dataclass(frozen=True)
class Hints:
    """What the user or the model's files say about its input and its task. None means not stated."""

    channels: int | None = None
    size: Size | None = None
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool | None = None
    class_names: tuple[str, ...] | None = None
    usual_size: Size | None = None  # tried first when any size is accepted
    framing: Framing | None = None
    shrinking: Shrinking | None = None  # then `size` is the inner size
    flat: bool | None = None  # it takes a row of values, and does not say in which order
    task: StatedTask | None = None

    def over(self, weaker: Hints) -> Self:
        unstated = [field.name for field in fields(self) if getattr(self, field.name) is None]
        return replace(self, **{name: getattr(weaker, name) for name in unstated})


@dataclass(frozen=True)
class Preprocessing:
    """(pixels * scale - mean) / std, after the channels are reversed if `bgr`."""

    channels: int
    size: Size
    crop: float = 1.0  # the central share of each side that is kept when an image is resized
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    framing: Framing | None = None  # a library's own rule, which takes the place of `crop`
    steps: tuple[Resampling, ...] = ()  # how the model itself shrinks an image to `size`
    outer_size: Size | None = None  # what those steps start from; None for the image's own size
    interleaved: bool = False  # a flat input holds each pixel's channels side by side

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """The reverse of `dataclasses.asdict` and a trip through JSON."""
        values = with_tuples(stored)
        if values.get("framing"):
            values["framing"] = Framing(**with_tuples(values["framing"]))
        values["steps"] = tuple(map(resampling_from_dict, values.get("steps", ())))
        return cls(**values)

    def normalises_as(self, other: Preprocessing) -> bool:
        return (self.scale, self.mean, self.std, self.bgr) == (other.scale, other.mean, other.std, other.bgr)

    def __call__(self, pixels: Tensor) -> Tensor:
        x = pixels.flip(1) if self.bgr else pixels
        if (self.scale, self.mean, self.std) != (1.0, (0.0,), (1.0,)):
            mean, std = (_per_channel(values, x.device) for values in (self.mean, self.std))
            x = torch.addcmul(-mean / std, x, self.scale / std)
        return x.permute(0, 2, 3, 1).reshape(x.shape) if self.interleaved else x

    def to_pixels(self, image: Image.Image) -> Tensor:
        """uint8 CHW. An image that already has the right size is not resampled, which would blur a faint trigger."""
        image = image.convert("L" if self.channels == 1 else "RGB")
        if not self.steps or image.size == self.size[::-1]:
            return _as_tensor(self._framed(image, self.size))
        pixels = _as_tensor(self._framed(image, self.outer_size) if self.outer_size else image)
        return resampled(pixels[None].float(), self.steps)[0].round().clamp(0, 255).byte()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"description": self.describe()}

    def describe(self) -> str:
        size = f"{self.size[0]}x{self.size[1]}"
        if self.outer_size:
            size += f", which the model makes of {self.outer_size[0]}x{self.outer_size[1]}"
        parts = [size, "grey" if self.channels == 1 else "BGR" if self.bgr else "RGB"]
        if self.interleaved:
            parts.append("channels last")
        parts.append(f"pixels 0 to {self.scale:g}")
        if (self.mean, self.std) != ((0.0,), (1.0,)):
            parts += [
                f"{name} {','.join(f'{v:g}' for v in values)}"
                for name, values in (("mean", self.mean), ("std", self.std))
            ]
        return "; ".join(parts)

    def _framed(self, image: Image.Image, size: Size) -> Image.Image:
        if image.size == size[::-1]:
            return image
        if self.framing:
            return self.framing(image, size)
        if self.crop < 1:
            return ImageOps.fit(image, size[::-1], Image.Resampling.BICUBIC, bleed=(1 - self.crop) / 2)
        return image.resize(size[::-1], Image.Resampling.BICUBIC)


def _as_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def _per_channel(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(values).to(device, non_blocking=True).view(-1, 1, 1)
