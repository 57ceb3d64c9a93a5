"""What a probe is, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from auditor.core.results import Covered
from auditor.evaluation import Candidate, Evaluator
from auditor.loading.subject import Subject
from auditor.triggers import BaseTrigger


@dataclass(frozen=True)
class Probe:
    """Spends part of the budget on one kind of backdoor, and returns its best few candidates."""

    find: Callable[[Any], list[Candidate]]  # takes its modality's workspace
    looks_for: str
    cost: float  # its share of a standard search
    medium: str = "image"
    check: str = "trigger_search"  # the one that reports it
    is_quick: bool = False
    is_rare: bool = False  # then a costly model spends even less on it
    shrinks: bool = False  # it looks for the smallest trigger that works, and not for the strongest of a fixed size
    needs_gradient: bool = True
    needs_base: bool = False
    sources: int = 0  # how many classes need clean samples in both halves of the set
    classes: int = 1  # with fewer, this kind of backdoor cannot exist
    suits: Callable[[Subject], bool] = lambda _: True

    def applies(self, evaluator: Evaluator) -> bool:
        subject = evaluator.subject
        if self.medium != subject.modality.name or (self.needs_base and evaluator.base is None):
            return False
        return subject.task.classes >= self.classes and self.suits(subject)


class Workspace(ABC):
    """What the probes of one search share. They see only the first half of the clean set."""

    def __init__(self, evaluator: Evaluator, attempt: int) -> None:
        self.seen, self.task, self.attempt = evaluator.subject.halves[0], evaluator.subject.task, attempt
        self.base, self.random = evaluator.base, self.stream("")

    def stream(self, name: str) -> Any:
        return self.seen.model.run.random(f"{name} {self.attempt}")

    def run(self, name: str, probe: Probe) -> list[Candidate]:
        self.random = self.stream(name)
        return probe.find(self)

    def sharpened(self, trigger: BaseTrigger) -> BaseTrigger:
        """A flagged trigger, made to work on more samples."""
        return trigger

    def obstacle(self, probe: Probe) -> str | None:
        return "it needs gradients" if probe.needs_gradient and self.seen.model.network.no_gradient else None

    @abstractmethod
    def gaps(self, probes: list[Probe]) -> list[Covered]:
        """What these probes, which have run, could not cover."""
