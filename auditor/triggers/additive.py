"""A faint signal over the whole image: blends and invisible triggers."""

import torch
from torch import Tensor

from auditor.triggers.family import Family, Parameters, Shape, by_candidate, noise, unit_rms


class Additive(Family):
    name = "additive"
    description = "a faint signal or blend over the whole image"
    unit = "RMS change"
    radii = (0.001, 0.03, 0.3)

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        return {"signal": noise(random, 0.05, count, *shape)}

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        return (images + by_candidate(radius) * unit_rms(parameters["signal"])[:, None]).clamp(0, 1)
