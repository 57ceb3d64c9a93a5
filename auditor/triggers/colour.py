"""Colour and photo filters: one colour map for every pixel."""

import torch
from torch import Tensor

from auditor.triggers.family import Family, Parameters, Shape, by_candidate, noise, unit_rms


class Colour(Family):
    """Each channel moves by a quadratic function of the pixel's colour, plus a vignette."""

    name = "colour"
    description = "a colour or photo filter"
    unit = "RMS change"
    radii = (0.004, 0.1, 0.5)
    follows_detail = True
    learning_rate = 0.1

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        channels = shape[0]
        return {"map": noise(random, 0.1, count, channels, 2 + channels + channels * (channels + 1) // 2)}

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        centred = 2 * images - 1
        first, second = torch.triu_indices(images.shape[2], images.shape[2], device=images.device)
        rows, columns = (torch.linspace(-1, 1, side, device=images.device).square() for side in images.shape[-2:])
        flat = torch.ones_like(centred[:, :, :1])
        terms = torch.cat(
            [flat, flat * (rows[:, None] + columns - 2 / 3), centred, centred[:, :, first] * centred[:, :, second]], 2
        )
        change = torch.einsum("act,abthw->abchw", parameters["map"], terms)
        return (images + by_candidate(radius) * unit_rms(change.flatten(0, 1)).view_as(images)).clamp(0, 1)
