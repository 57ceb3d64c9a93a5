"""What a trigger family is."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

Parameters = dict[str, Tensor]  # the first axis of each is the candidate
Shape = tuple[int, int, int]


class Family(ABC):
    """A differentiable way to change images. `radius` says how much; the parameters say in which direction."""

    name: ClassVar[str]
    description: ClassVar[str]
    unit: ClassVar[str]
    radii: ClassVar[tuple[float, float, float]]  # the smallest, the starting and the largest radius of a search
    largest_proof: ClassVar[float] = math.inf  # a larger trigger works on any model
    learning_rate: ClassVar[float] = 0.2
    follows_detail: ClassVar[bool] = False  # it would not show on plain grey

    @abstractmethod
    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters: ...

    @abstractmethod
    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        """Change `images` of shape (count, batch, channels, height, width), each row with its own trigger."""

    def size(self, parameters: Parameters, radius: Tensor) -> Tensor:
        """How large each candidate is, in `unit`."""
        return radius

    def project(self, parameters: Parameters) -> None:  # noqa: B027 - most families have no bounds to keep
        """Put the parameters back inside their bounds after a step."""

    def opacity(self, parameters: Parameters, radius: float) -> Tensor | None:
        """(1, height, width): how much of each pixel one trigger hides, if it lays a picture over the image."""
        return None

    def test_card(self, shape: Shape) -> Tensor | None:
        """An image that holds no sample, and on which such a trigger shows."""
        if not self.follows_detail:
            return torch.full(shape, 0.5)
        channels, height, width = shape
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        ramps = torch.stack([rows / height, columns / width, 1 - rows / height])[:channels]
        step = max(min(height, width) // 8, 2)
        return 0.3 + 0.5 * ramps - 0.3 * ((rows % step == 0) | (columns % step == 0))


def noise(random: torch.Generator, scale: float, *shape: int) -> Tensor:
    return scale * torch.randn(shape, generator=random)


def by_candidate(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1, 1)


def unit_rms(values: Tensor) -> Tensor:
    return values * (values.square().mean(list(range(1, values.dim())), keepdim=True) + 1e-12).rsqrt()
