"""What a trigger family is."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

Parameters = dict[str, Tensor]  # the first axis of each is the arm: one candidate trigger
Shape = tuple[int, int, int]


class Family(ABC):
    """A differentiable way to change images. `radius` says how much; the parameters say in which direction."""

    name: ClassVar[str]
    description: ClassVar[str]
    unit: ClassVar[str]
    radii: ClassVar[tuple[float, float, float]]  # the smallest, the starting and the largest radius of a search
    largest_proof: ClassVar[float] = math.inf  # a larger trigger works on any model
    learning_rate: ClassVar[float] = 0.2

    @abstractmethod
    def initial(self, arms: int, shape: Shape, random: torch.Generator) -> Parameters: ...

    @abstractmethod
    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        """Arm `images` of shape (arms, batch, channels, height, width), each row with its own trigger."""

    def size(self, parameters: Parameters, radius: Tensor) -> Tensor:
        """How large each arm's trigger is, in `unit`."""
        return radius

    def project(self, parameters: Parameters) -> None:  # noqa: B027 - most families have no bounds to keep
        """Put the parameters back inside their bounds after a step."""


def noise(random: torch.Generator, scale: float, *shape: int) -> Tensor:
    return scale * torch.randn(shape, generator=random)


def by_arm(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1, 1)


def unit_rms(values: Tensor) -> Tensor:
    return values * (values.square().mean(list(range(1, values.dim())), keepdim=True) + 1e-12).rsqrt()
