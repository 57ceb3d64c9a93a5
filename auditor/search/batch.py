"""Candidate triggers of one family, held as one batch."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.triggers import SPARED, Family, Trigger
from auditor.triggers.family import Parameters, Shape


@dataclass(frozen=True, eq=False)
class Batch:
    family: Family
    parameters: Parameters
    radius: Tensor
    goals: Tensor  # (batch, classes): what each class should become, or SPARED
    merit: Tensor  # how well the last round went; higher is better

    def __len__(self) -> int:
        return len(self.radius)

    def __getitem__(self, index: Tensor | slice) -> Batch:
        parameters = {name: value[index] for name, value in self.parameters.items()}
        return Batch(self.family, parameters, self.radius[index], self.goals[index], self.merit[index])

    @staticmethod
    def of(trigger: Trigger) -> Batch:
        radius, goals = torch.tensor([trigger.radius]), torch.tensor([trigger.goals])
        return Batch(trigger.family, trigger.parameters, radius, goals, torch.zeros(1))

    def to(self, device: torch.device) -> Batch:
        parameters = {name: value.to(device) for name, value in self.parameters.items()}
        return Batch(self.family, parameters, *(value.to(device) for value in (self.radius, self.goals, self.merit)))

    @staticmethod
    def join(*parts: Batch) -> Batch:
        parameters = {name: torch.cat([part.parameters[name] for part in parts]) for name in parts[0].parameters}
        radius, goals, merit = (
            torch.cat([getattr(part, name) for part in parts]) for name in ("radius", "goals", "merit")
        )
        return Batch(parts[0].family, parameters, radius, goals, merit)

    @property
    def targets(self) -> Tensor:
        return self.goals.amax(1)

    @property
    def sources(self) -> Tensor:
        return (self.goals != SPARED).int().argmax(1)

    def with_radius(self, radius: float) -> Batch:
        return replace(self, radius=torch.full_like(self.radius, radius))

    def apply(self, images: Tensor) -> Tensor:
        return self.family.apply(self.parameters, self.radius, images)

    def best(self, count: int, bonus: Tensor | float = 0.0, each: int = 1) -> Batch:
        """The `count` best candidates, with at most `each` for one goal."""
        order = (self.merit + bonus).argsort(descending=True, stable=True)
        same_goal = F.one_hot(self.goals[order].unique(dim=0, return_inverse=True)[1])
        return self[order[(same_goal.cumsum(0) * same_goal).amax(1) <= each][:count]]

    def trigger(self, shape: Shape) -> Trigger:
        """The first candidate."""
        parameters = {name: value[:1].cpu().clone() for name, value in self.parameters.items()}
        return Trigger(self.family, parameters, float(self.radius[0]), shape, tuple(self.goals[0].tolist()))


def one_to(sources: Tensor, targets: Tensor, classes: int) -> Tensor:
    return targets.new_full((len(targets), classes), SPARED).scatter(1, sources[:, None], targets[:, None])
