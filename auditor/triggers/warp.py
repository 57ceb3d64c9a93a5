"""Slight warps, as in WaNet, and local blurring or sharpening."""

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.triggers.family import Family, Parameters, Shape, by_candidate, noise, unit_rms

_GRID = 6


class Warp(Family):
    """Mixes each pixel with its four neighbours by smoothly varying weights.

    That is what a sub-pixel warp does, and unlike a flow field it has no kink at zero for a search to stick on.
    """

    name = "warp"
    description = "a slight warp, blur or sharpening"
    unit = "RMS weight of the neighbouring pixels"
    radii = (0.15, 0.15, 0.15)
    follows_detail = True

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        return {"field": noise(random, 0.05, count, 4, _GRID, _GRID)}

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        field = F.interpolate(parameters["field"], images.shape[-2:], mode="bicubic", align_corners=True)
        weights = (by_candidate(radius) * unit_rms(field)[:, None]).split(1, dim=2)
        padded = F.pad(images, (1, 1, 1, 1, 0, 0), mode="replicate")
        neighbours = padded[..., :-2, 1:-1], padded[..., 2:, 1:-1], padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]
        return sum(
            (weight * (other - images) for weight, other in zip(weights, neighbours, strict=True)), images
        ).clamp(0, 1)
