"""The step from raw pixels, RGB in [0, 1], to what a model expects."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

PHOTO_SIDE = 128  # from here up, a model is taken to follow ImageNet's habits, and each pass is costly


@dataclass(frozen=True)
class Hints:
    """What the user or the model's files say about its input. None means not stated."""

    channels: int | None = None
    size: tuple[int, int] | None = None
    crop: float | None = None
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool | None = None
    class_names: tuple[str, ...] | None = None
    usual_size: tuple[int, int] | None = None  # tried first when any size is accepted

    def over(self, weaker: "Hints") -> Self:
        unstated = [field.name for field in fields(self) if getattr(self, field.name) is None]
        return replace(self, **{name: getattr(weaker, name) for name in unstated})


@dataclass(frozen=True)
class Preprocessing:
    """(pixels * scale - mean) / std, after the channels are reversed if `bgr`."""

    channels: int
    size: tuple[int, int]
    crop: float = 1.0  # the central share of each side that is kept when an image is resized
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False

    def __call__(self, pixels: Tensor) -> Tensor:
        x = pixels.flip(1) if self.bgr else pixels
        if (self.scale, self.mean, self.std) == (1.0, (0.0,), (1.0,)):
            return x
        mean, std = (_per_channel(values, x.device) for values in (self.mean, self.std))
        return (x * self.scale - mean) / std

    def to_pixels(self, image: Image.Image) -> Tensor:
        """uint8 CHW. An image that already has the right size is not resampled, which would blur a faint trigger."""
        height, width = self.size
        image = image.convert("L" if self.channels == 1 else "RGB")
        if image.size != (width, height) and self.crop < 1:
            image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC, bleed=(1 - self.crop) / 2)
        elif image.size != (width, height):
            image = image.resize((width, height), Image.Resampling.BICUBIC)
        return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"description": self.describe()}

    def describe(self) -> str:
        parts = [f"{self.size[0]}x{self.size[1]}", "grey" if self.channels == 1 else "BGR" if self.bgr else "RGB"]
        parts.append(f"pixels 0 to {self.scale:g}")
        if (self.mean, self.std) != ((0.0,), (1.0,)):
            parts += [
                f"{name} {','.join(f'{v:g}' for v in values)}"
                for name, values in (("mean", self.mean), ("std", self.std))
            ]
        return "; ".join(parts)


def _per_channel(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(values).to(device, non_blocking=True).view(-1, 1, 1)
