"""One plain wave, as in SIG."""

import math

import torch
from torch import Tensor

from auditor.triggers.family import Family, Parameters, Shape, by_candidate, noise, unit_rms

_FEWEST_CYCLES, _MOST_CYCLES = 3, 28
_UPRIGHT = 0.75  # the share of rough waves that run along the rows or the columns


class Wave(Family):
    """`cycles` counts the periods down and across the image. The phase is that of its centre."""

    name = "wave"
    description = "a faint wave over the whole image"
    unit = "amplitude"
    radii = (0.01, 0.065, 0.2)
    learning_rate = 0.1

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        pace, angle, slanted, phase = torch.rand(4, count, generator=random)
        most = max(min(_MOST_CYCLES, min(shape[1:]) / 2.5), _FEWEST_CYCLES)
        cycles = (math.sqrt(_FEWEST_CYCLES) + pace * (math.sqrt(most) - math.sqrt(_FEWEST_CYCLES))) ** 2
        angle = math.pi * angle.where(slanted > _UPRIGHT, (angle > 0.6) / 2)
        return {
            "cycles": cycles[:, None] * torch.stack([angle.sin(), angle.cos()], 1),
            "phase": math.pi * phase,
            "colour": 3 + noise(random, 0.1, count, shape[0]),
        }

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        rows, columns = (torch.arange(side, device=images.device) / side - 0.5 for side in images.shape[-2:])
        down, across = map(by_candidate, parameters["cycles"].T.contiguous())
        wave = torch.sin(
            2 * math.pi * (down * rows[:, None] + across * columns) + 2 * by_candidate(parameters["phase"])
        )
        return (images + by_candidate(radius) * unit_rms(parameters["colour"])[:, None, :, None, None] * wave).clamp(
            0, 1
        )
