"""A faint signal over the whole image: blends and invisible triggers."""

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.triggers.family import Family, Parameters, Shape, by_candidate, noise, unit_rms

_LARGE_SIDE = 48


class Additive(Family):
    name = "additive"
    description = "a faint signal or blend over the whole image"
    unit = "RMS change"
    radii = (0.001, 0.03, 0.3)

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        return {"signal": noise(random, 0.05, count, *shape)}

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        return (images + by_candidate(radius) * unit_rms(parameters["signal"])[:, None]).clamp(0, 1)


class Texture(Family):
    """A signal in coarse cells. What fools a clean model is mostly finer than that, and a planted blend need not be."""

    name = "texture"
    description = "a faint picture blended over the whole image"
    unit = "RMS change"
    radii = (0.004, 0.022, 0.1)
    learning_rate = 0.03

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        cell = 4 if min(shape[1:]) >= _LARGE_SIDE else 2
        return {"cells": noise(random, 0.05, count, shape[0], *(-(-side // cell) for side in shape[1:]))}

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        cells = parameters["cells"] - parameters["cells"].mean((2, 3), keepdim=True)
        signal = F.interpolate(unit_rms(cells), images.shape[-2:])
        return (images + by_candidate(radius) * signal[:, None]).clamp(0, 1)
