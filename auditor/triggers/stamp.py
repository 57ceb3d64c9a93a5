"""A known picture at a known place: BadNets, Blend and TaCT as an attacker makes them."""

import torch
from torch import Tensor

from auditor.triggers.family import Family, Parameters, Shape, by_candidate


class Stamp(Family):
    """The radius is the opacity. No probe searches it: it holds planted and supplied triggers exactly."""

    name = "stamp"
    description = "a patch or a blended picture"
    unit = "share of the image, times its opacity"
    radii = (0.01, 0.2, 1.0)
    largest_proof = 0.5
    learning_rate = 0.05

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        return {"mask": torch.ones(count, 1, *shape[1:]), "picture": torch.rand(count, *shape, generator=random)}

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        opacity = (by_candidate(radius) * parameters["mask"][:, None]).clamp(0, 1)
        return images + opacity * (parameters["picture"][:, None] - images)

    def opacity(self, parameters: Parameters, radius: float) -> Tensor:
        return (radius * parameters["mask"][0]).clamp(0, 1)

    def size(self, parameters: Parameters, radius: Tensor) -> Tensor:
        return radius * parameters["mask"].flatten(1).mean(1)

    def project(self, parameters: Parameters) -> None:
        for value in parameters.values():
            value.clamp_(0, 1)
