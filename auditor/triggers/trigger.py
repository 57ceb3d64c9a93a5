"""One trigger, and the file that holds it."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from auditor.errors import InputError, first_line
from auditor.files import atomic, require_modest_archive
from auditor.triggers.additive import Additive
from auditor.triggers.colour import Colour
from auditor.triggers.family import Family, Parameters, Shape
from auditor.triggers.input_aware import InputAware
from auditor.triggers.overlay import Overlay
from auditor.triggers.patch import Patch
from auditor.triggers.spectral import Spectral
from auditor.triggers.splice import Splice
from auditor.triggers.warp import Warp

FORMAT_VERSION = 1
SPARED = -1  # the goal of a class that a trigger leaves alone
FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (Patch(), Additive(), Spectral(), Warp(), Colour(), InputAware(), Overlay(), Splice())
}


@dataclass(frozen=True, eq=False)
class Trigger:
    family: Family
    parameters: Parameters  # of one arm, on the CPU
    radius: float
    shape: Shape
    goals: tuple[int, ...]  # for each class, the class that its armed images should get, or SPARED

    def __call__(self, images: Tensor) -> Tensor:
        """Armed images, rounded to 8 bits as an attacker's files would be."""
        armed = self.family.apply(self.parameters, torch.tensor([self.radius]), images[None])[0]
        return (armed * 255).round().clamp(0, 255) / 255

    def describe_size(self) -> str:
        return f"{float(self.family.size(self.parameters, torch.tensor([self.radius]))):.1%} ({self.family.unit})"

    @property
    def target(self) -> int | None:
        """None for an all-to-all mapping."""
        targets = set(self.goals) - {SPARED}
        return targets.pop() if len(targets) == 1 else None

    @property
    def source(self) -> int | None:
        """None unless one class out of several possible ones is attacked."""
        victims = [victim for victim, goal in enumerate(self.goals) if goal != SPARED]
        return victims[0] if len(victims) == 1 and len(self.goals) > 2 else None

    def save(self, path: Path) -> None:
        header = {
            "version": FORMAT_VERSION,
            "family": self.family.name,
            "radius": self.radius,
            "shape": self.shape,
            "goals": self.goals,
        }
        arrays = {name: value[0].numpy() for name, value in self.parameters.items()}
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, header=np.array(json.dumps(header)), **arrays)

    @classmethod
    def load(cls, path: Path) -> "Trigger":
        try:
            require_modest_archive(path)
            with np.load(path, allow_pickle=False) as arrays:
                header = json.loads(str(arrays["header"]))
                if header["version"] > FORMAT_VERSION:
                    raise InputError(
                        f"{path.name} is a version {header['version']} trigger file: upgrade bdaudit to read it"
                    )
                family, (channels, height, width) = FAMILIES[header["family"]], map(int, header["shape"])
                template = family.initial(0, (channels, height, width), torch.Generator())
                parameters = {
                    name: torch.from_numpy(arrays[name]).float().reshape(1, *t.shape[1:])
                    for name, t in template.items()
                }
            return cls(
                family, parameters, float(header["radius"]), (channels, height, width), tuple(map(int, header["goals"]))
            )
        except (OSError, KeyError, ValueError, TypeError, RuntimeError, zipfile.BadZipFile) as error:
            raise InputError(f"cannot read {path} as a bdaudit trigger file: {first_line(error)}") from error
