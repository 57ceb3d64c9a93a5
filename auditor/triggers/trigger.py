"""One image trigger, and the reading of any trigger file."""

import json
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from auditor.core.errors import InputError, first_line
from auditor.core.files import require_modest_archive
from auditor.core.formats import TRIGGER_VERSION
from auditor.data.pictures import amplified_change, data_uri
from auditor.triggers.additive import Additive, Texture
from auditor.triggers.base import BaseTrigger, Standing
from auditor.triggers.colour import Colour
from auditor.triggers.family import Family, Parameters, Shape
from auditor.triggers.flow import Flow, Ripple
from auditor.triggers.grade import Grade
from auditor.triggers.ink import Ink
from auditor.triggers.input_aware import InputAware
from auditor.triggers.insertion import FAMILY, Insertion
from auditor.triggers.overlay import Overlay, Reflection
from auditor.triggers.patch import Patch
from auditor.triggers.spectral import Spectral
from auditor.triggers.splice import Splice
from auditor.triggers.stamp import Stamp
from auditor.triggers.warp import Warp
from auditor.triggers.wave import Wave

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Patch(),
        Additive(),
        Spectral(),
        Warp(),
        Colour(),
        InputAware(),
        Overlay(),
        Splice(),
        Stamp(),
        Flow(),
        Texture(),
        Wave(),
        Ripple(),
        Grade(),
        Ink(),
        Reflection(),
    )
}


@dataclass(frozen=True, eq=False)
class Trigger(BaseTrigger):
    family: Family
    parameters: Parameters  # of one candidate, on the CPU
    radius: float
    shape: Shape
    goals: tuple[int, ...]
    standing: Standing | None = None

    @property
    def kind(self) -> str:
        return self.family.name

    @property
    def description(self) -> str:
        return self.family.description

    @property
    def needs(self) -> str:
        return f"images of shape {list(self.shape)}"

    def __call__(self, images: Tensor) -> Tensor:
        """Triggered images, rounded to 8 bits as an attacker's files would be."""
        return (self.apply(images) * 255).round().clamp(0, 255) / 255

    def apply(self, images: Tensor) -> Tensor:
        """Triggered images, differentiable and not rounded, on the device that they came on."""
        parameters = {name: value.to(images.device) for name, value in self.parameters.items()}
        return self.family.apply(parameters, torch.tensor([self.radius], device=images.device), images[None])[0]

    @property
    def size(self) -> float:
        return float(self.family.size(self.parameters, torch.tensor([self.radius])))

    @property
    def proves(self) -> bool:
        return self.size <= self.family.largest_proof

    def describe_size(self) -> str:
        return f"{self.size:.1%} ({self.family.unit})"

    def picture(self) -> str | None:
        card = self.family.test_card(self.shape)
        return None if card is None else data_uri(amplified_change(card, self.apply(card[None])[0]))

    def _content(self) -> tuple[dict[str, Any], dict[str, Any]]:
        arrays = {name: value[0].numpy(force=True) for name, value in self.parameters.items()}
        return {"family": self.family.name, "radius": self.radius, "shape": self.shape}, arrays

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Trigger | Insertion:
        path = Path(path)
        try:
            require_modest_archive(path)
            with np.load(path, allow_pickle=False) as arrays:
                header = json.loads(str(arrays["header"]))
                if header["version"] > TRIGGER_VERSION:
                    raise InputError(
                        f"{path.name} is a version {header['version']} trigger file: upgrade bdaudit to read it"
                    )
                goals, standing = tuple(map(int, header["goals"])), header.get("standing")
                if header["family"] == FAMILY:
                    return Insertion(str(header["text"]), goals, standing)
                family, (channels, height, width) = FAMILIES[header["family"]], map(int, header["shape"])
                template = family.initial(0, (channels, height, width), torch.Generator())
                parameters = {
                    name: torch.from_numpy(arrays[name]).float().reshape(1, *t.shape[1:])
                    for name, t in template.items()
                }
            return cls(family, parameters, float(header["radius"]), (channels, height, width), goals, standing)
        except (OSError, KeyError, ValueError, TypeError, RuntimeError, zipfile.BadZipFile) as error:
            raise InputError(f"cannot read {path} as a bdaudit trigger file: {first_line(error)}") from error
