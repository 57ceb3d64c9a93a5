"""What a model's outputs mean."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

from auditor.triggers.base import SPARED

Title = Callable[[int], str]  # names an output


class Task(ABC):
    """A *target* is an outcome that an attacker may want. A trigger's *goals* give each class a target, or SPARED.

    Outputs have the shape (..., samples, width). A task that has no classes counts every sample under class 0.
    """

    name: ClassVar[str]
    outputs_are: ClassVar[str]
    least_batch: ClassVar[int] = 1  # the samples that it takes to tell a margin
    has_meanings: ClassVar[bool] = True  # ordinary content can stand for a target, as praise does for a good review
    classes = 1
    targets: int
    unit: float  # of a margin, so that margins compare across models

    @abstractmethod
    def answers(self, outputs: Tensor) -> Tensor:
        """What the model says of each sample."""

    @abstractmethod
    def keeping(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """The margin by which each sample keeps these answers."""

    @abstractmethod
    def agree(self, answers: Tensor, wanted: Tensor) -> Tensor: ...

    @abstractmethod
    def margins(self, outputs: Tensor) -> Tensor:
        """(..., samples, targets): above zero where the target is reached."""

    @abstractmethod
    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        """One a sample, for training towards the outputs `wanted`."""

    @abstractmethod
    def forced(self, outputs: Tensor, target: int) -> Tensor:
        """The outputs that an attacker would teach in place of these."""

    @abstractmethod
    def effect(self, target: int | None, victims: str, title: Title) -> str:
        """What a trigger does, as the predicate of a sentence."""

    @abstractmethod
    def slug(self, target: int) -> str:
        """A target, as part of a finding's id."""

    @abstractmethod
    def parse(self, text: str, output_of: Callable[[str], int]) -> int:
        """The target that a user means."""

    @abstractmethod
    def shown(self, answer: Tensor, title: Title) -> int | str:
        """One sample's answer, for a report."""

    def output(self, target: int | None) -> int | None:
        """The output that a target is about, if there is one."""
        return None

    def is_its_job(self, target: int) -> bool:
        """Whether one ordinary part of a sample is meant to reach this target, whatever else the sample holds."""
        return False

    def is_part_of(self, target: int | None, whole: int | None) -> bool:
        """Whether any trigger for `whole` reaches this other target too."""
        return False

    def quiet_margins(self, outputs: Tensor, before: Tensor) -> Tensor:
        """As `margins`, for a change that brings no other meaning into the samples that gave `before`."""
        return self.margins(outputs)

    def scores(self, outputs: Tensor) -> Tensor:
        """As `margins`, but with no rival target in the way."""
        return self.margins(outputs)

    def leads(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """As `margins`, but with only the samples' own `answers` in the way."""
        return self.margins(outputs)

    def margin(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.margins(outputs).gather(-1, targets.expand(outputs.shape[:-1])[..., None])[..., 0]

    def succeeds(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.margin(outputs, targets) > 0

    def sureness(self, outputs: Tensor) -> Tensor:
        return self.keeping(outputs, self.answers(outputs))

    def class_of(self, answers: Tensor) -> Tensor:
        return torch.zeros(len(answers), dtype=torch.int64, device=answers.device)

    def goals(self, targets: Tensor) -> Tensor:
        """(targets, classes): the goals that send every class to one target."""
        return targets[:, None]

    def open_targets(self, clean_outputs: Tensor) -> Tensor:
        """(samples, targets): where a trigger can show anything, because the target is not reached without it."""
        return self.margins(clean_outputs) <= 0

    def lift_weights(self, clean_outputs: Tensor) -> Tensor:
        """(samples, targets): how much it says if a trigger lifts that target on that sample."""
        return self.open_targets(clean_outputs).float()

    def strays(self, outputs: Tensor, before: Tensor) -> Tensor:
        """(..., samples, targets): how far a change has moved outputs that a backdoor for the target leaves alone."""
        return outputs.new_zeros(()).expand(*outputs.shape[:-1], self.targets)

    def victims(self, targets: Tensor, clean_outputs: Tensor) -> Tensor:
        """The samples that are open to their own one of `targets`."""
        wanted = targets.clamp(min=0).expand(len(clean_outputs))[:, None]
        return (targets != SPARED) & self.open_targets(clean_outputs).gather(1, wanted)[:, 0]

    def replayed_on(self, targets: Tensor, clean_outputs: Tensor) -> Tensor:
        """The samples that count towards an attack's success rate."""
        return self.victims(targets, clean_outputs)

    def needed(self, clean_outputs: Tensor) -> Tensor:
        """The targets that must have victims before a model can be cleared."""
        return torch.arange(self.targets)
