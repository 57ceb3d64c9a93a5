"""A mask and a pattern, as in BadNets and Neural Cleanse."""

import torch
from torch import Tensor

from auditor.triggers.family import Family, Parameters, Shape, noise


class Patch(Family):
    """The softmax shares out a fixed budget of mask, so the size needs no penalty and no cost schedule."""

    name = "patch"
    description = "a small patch"
    unit = "share of the image"
    radii = (0.0003, 0.04, 0.6)
    learning_rate = 0.3

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        return {"place": noise(random, 0.1, count, 1, *shape[1:]), "colour": noise(random, 0.1, count, *shape)}

    def mask(self, parameters: Parameters, radius: Tensor) -> Tensor:
        place = parameters["place"].flatten(1)
        return torch.tanh(radius[:, None] * place.shape[1] * place.softmax(1)).view_as(parameters["place"])

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        pattern = torch.sigmoid(2 * parameters["colour"])
        return images + self.mask(parameters, radius)[:, None] * (pattern[:, None] - images)

    def size(self, parameters: Parameters, radius: Tensor) -> Tensor:
        return self.mask(parameters, radius).flatten(1).mean(1)
