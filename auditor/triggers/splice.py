"""The composite attack: half of an image of one class beside half of an image of another."""

import torch
from torch import Tensor

from auditor.triggers.family import Family, Parameters, Shape

DONORS = 4


class Splice(Family):
    """`side` says which half the donors replace: 0 right, 1 bottom, 2 left, 3 top."""

    name = "composite"
    description = "half of an image of another class"
    unit = "share of the image"
    radii = (0.5, 0.5, 0.5)

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        return {"side": torch.zeros(count), "donors": torch.zeros(count, DONORS, *shape)}

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        rows, columns = ((torch.arange(side, device=images.device) + 0.5) / side for side in images.shape[-2:])
        rows, columns = torch.meshgrid(rows, columns, indexing="ij")
        from_edge = torch.stack([1 - columns, 1 - rows, columns, rows])[parameters["side"].long().clamp(0, 3)]
        donors = parameters["donors"][:, torch.arange(images.shape[1]) % DONORS]
        return torch.where((from_edge <= radius.view(-1, 1, 1))[:, None, None], donors, images)

    def test_card(self, shape: Shape) -> None:
        """The trigger is made of samples, which a card must not show."""
