"""A picture laid over the whole image."""

import torch
from torch import Tensor

from auditor.triggers.family import Family, Parameters, Shape, by_candidate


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
