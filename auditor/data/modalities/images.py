"""Images, at the size and with the channels that a model takes."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.core.outputs import atomic_folder, require_replaceable
from auditor.data.augment import VIEWS, shifted
from auditor.data.images import write_class_folders
from auditor.data.modalities.modality import Modality
from auditor.data.pictures import amplified_change, data_uri
from auditor.data.samples import Sample
from auditor.data.sources import open_samples
from auditor.models.preprocessing import Preprocessing

_STRENGTHS = (0.25, 0.5, 0.75)
_NOISE_LEVELS, _BLUR_FACTORS = (0.1, 0.25, 1.0), (3, 6)


class Images(Modality):
    name = "image"
    set_suffix = ""
    never_searched = "triggers made of natural objects, or built to evade this scanner"
    open = staticmethod(open_samples)

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.encoding = preprocessing
        self.takes = f"images of shape {[preprocessing.channels, *preprocessing.size]}"

    def stored(self, sample: Any) -> Tensor:
        return self.encoding.to_pixels(sample)

    def contents(self, samples: list[Sample], inputs: Tensor) -> Tensor:
        return inputs

    def inputs(self, contents: Tensor) -> Tensor:
        return contents

    def damaged(self, inputs: Tensor, random: torch.Generator) -> list[Tensor]:
        noise, size = torch.randn(inputs.shape, generator=random), inputs.shape[-2:]
        small = (F.adaptive_avg_pool2d(inputs, max(min(size) // factor, 1)) for factor in _BLUR_FACTORS)
        blurred = [F.interpolate(images, size, mode="bilinear") for images in small]
        return [*((inputs + level * noise).clamp(0, 1) for level in _NOISE_LEVELS), *blurred, inputs / 5, 1 - inputs]

    def traits(self, contents: Tensor) -> dict[str, float]:
        return {"side": max(contents.shape[-2:])}

    def compared(self, plain: Tensor, triggered: Tensor) -> tuple[str, str, str]:
        return data_uri(plain), data_uri(triggered), data_uri(amplified_change(plain, triggered))

    def write_set(self, path: Path, contents: Tensor, labels: list[str]) -> None:
        with atomic_folder(path) as folder:
            write_class_folders(folder, contents, labels)

    def require_writable_set(self, path: Path, inputs: list[Path]) -> None:
        require_replaceable(path, inputs)

    def views(self, inputs: Tensor, most: int) -> list[Tensor]:
        return [shifted(inputs, *view) for view in VIEWS[: max(most, 1)]]

    def surface(self, inputs: Tensor) -> Tensor:
        """The log energy of fine detail in each channel and channel difference."""
        planes = torch.cat([inputs, inputs - inputs.roll(1, 1)], 1) if inputs.shape[1] > 1 else inputs
        down, right = planes.diff(dim=2), planes.diff(dim=3)
        return torch.cat([(detail.abs().mean((2, 3)) + 1e-3).log() for detail in (down, right, down.diff(dim=3))], 1)

    def weakened(self, plain: Tensor, triggered: Tensor) -> dict[float, Tensor]:
        return {share: (255 * plain.lerp(triggered, share)).round() / 255 for share in _STRENGTHS}
