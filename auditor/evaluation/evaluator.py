"""Measures a candidate on the half of the clean set that no search sees. It may have been found on another model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from auditor.decision.readings import Reading
from auditor.loading.subject import Subject
from auditor.triggers import BaseTrigger


@dataclass(frozen=True, eq=False)
class Candidate:
    """A trigger that a probe built."""

    probe: str
    trigger: BaseTrigger
    controls: tuple[BaseTrigger, ...] = ()  # ordinary changes of the same kind, to compare it with
    is_smallest: bool = False  # that works; otherwise it is the strongest of a fixed size
    is_finalist: bool = True  # the others are only shown
    attempt: int = 0
    rough_gain: float | None = None  # the most that a trigger of its kind did for its target before any tuning


class Evaluator(ABC):
    def __init__(self, subject: Subject, base: Subject | None) -> None:
        """`base` is a trusted model of the same task, on the same samples."""
        self.subject, self.unseen, self.base = subject, subject.halves[1], base

    @abstractmethod
    def read(self, candidate: Candidate) -> Reading | None:
        """None if too few unseen samples are victims."""

    @abstractmethod
    def is_natural(self, trigger: BaseTrigger) -> bool:
        """Whether it works because it looks or reads like its target, as it would on any model."""

    def is_natural_set(self, inputs: Tensor, sources: Tensor, target: int) -> bool:
        """The same of samples that already carry it."""
        return False
