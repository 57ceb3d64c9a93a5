"""The work that several checks share, done once and only if one of them asks."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from auditor.core.errors import InputError
from auditor.core.results import Finding
from auditor.data.reading import batches
from auditor.data.samples import SampleSet
from auditor.data.splits import halves
from auditor.evaluation.replay import armed_inputs
from auditor.loading.subject import Subject
from auditor.screens.screen import Scores, Screen
from auditor.search.run import Progress
from auditor.triggers import SPARED, AnyTrigger


@dataclass(frozen=True, eq=False)
class Suspects:
    names: list[str]
    scores: Scores
    labels: Tensor  # the given label, else the predicted one
    unreadable: dict[str, str]


@dataclass(frozen=True)
class Coverage:
    searched: list[str]
    not_searched: list[str]
    score: float = 0.0  # of the strongest candidate


@dataclass(eq=False)
class Context(ABC):
    """Images and texts differ in their search, which a subclass holds in a cached property named `search`."""

    subject: Subject
    preset: str
    checks: Collection[str]
    suspect_set: SampleSet | None
    fpr: float
    seed: int
    progress: Progress

    @property
    @abstractmethod
    def in_scope(self) -> bool:
        """Whether the model is like those that the rule was fitted on."""

    @property
    @abstractmethod
    def recovered(self) -> list[Finding]: ...

    @abstractmethod
    def confirming(self) -> list[AnyTrigger]:
        """Every trigger that a repair should unlearn."""

    @abstractmethod
    def coverage(self) -> Coverage:
        """Of a search that has run."""

    @abstractmethod
    def calibration(self) -> dict[str, Any]: ...

    @property
    def has_searched(self) -> bool:
        return "search" in vars(self)

    @cached_property
    def unseen(self) -> Tensor:
        """Positions of the clean samples that no search step sees."""
        return halves(self.subject.labels, self.seed)[1]

    @cached_property
    def screen(self) -> Screen:
        self.progress("fitting Orion, TED and Activation Clustering")
        subject, altered = self.subject, None
        if not self.suspect_set and self.has_searched and self.recovered and (trigger := self.recovered[0].trigger):
            victims = self.unseen[torch.tensor(trigger.goals)[subject.labels[self.unseen]] != SPARED]
            altered = armed_inputs(subject, trigger, victims), victims
        return Screen(subject.model, subject.clean.inputs, subject.labels, altered)

    @cached_property
    def suspects(self) -> Suspects | None:
        if not self.suspect_set:
            return None
        model, screen = self.subject.model, self.screen
        self.progress(f"screening {len(self.suspect_set.samples)} suspect inputs")
        samples, parts, unreadable = [], [], dict(self.suspect_set.skipped)
        for batch in batches(self.suspect_set.samples, model.encoding, model.batch_size):
            unreadable |= batch.unreadable
            samples += batch.readable
            parts += [screen(batch.inputs)] if batch.readable else []
        if not parts:
            raise InputError(f"{self.suspect_set.name} holds nothing readable")
        scores = Scores.join(parts)
        given = [self.subject.known_class(sample.label) for sample in samples]
        labels = torch.tensor(
            [own if label is None else label for label, own in zip(given, scores.predicted.tolist(), strict=True)]
        )
        return Suspects([sample.name for sample in samples], scores, labels, unreadable)
