"""A picture laid over the whole image."""

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.triggers.family import Family, Parameters, Shape, by_candidate, noise

_CELLS, _CONTRAST = 12, 8  # across the image, and how sharp the edges between them are


class Overlay(Family):
    """Nearly opaque, it asks MM-BD's question: how far can any input at all push this class?"""

    name = "overlay"
    description = "a picture that drives one class unusually hard"
    unit = "opacity"
    radii = (0.9, 0.9, 0.9)
    largest_proof = 0.5
    learning_rate = 0.1

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        return {"picture": torch.rand(count, *shape, generator=random)}

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        return images + by_candidate(radius) * (parameters["picture"][:, None] - images)

    def project(self, parameters: Parameters) -> None:
        parameters["picture"].clamp_(0, 1)


class Reflection(Family):
    """Large shapes, as of a real picture. They are too smooth to fool most clean models, even when plain to see."""

    name = "reflection"
    description = "a soft picture blended over the whole image"
    unit = "opacity"
    radii = (0.02, 0.14, 0.3)
    learning_rate = 0.25

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        return {"cells": noise(random, 0.8, count, shape[0], _CELLS, _CELLS)}

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        picture = F.interpolate(parameters["cells"], images.shape[-2:], mode="bilinear").mul(_CONTRAST).sigmoid()
        return images + by_candidate(radius) * (picture[:, None] - images)

    def project(self, parameters: Parameters) -> None:
        parameters["cells"].clamp_(-1.5, 1.5)
