"""The work that several checks share, done once and only if one of them asks."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from auditor.checks.recovered import findings_from
from auditor.data.reading import batches
from auditor.data.samples import SampleSet
from auditor.decision.rule import Rule, Weighed
from auditor.errors import InputError
from auditor.results import Finding
from auditor.screens.screen import Scores, Screen
from auditor.search.run import PRESETS, Progress, Search, search
from auditor.subject import Subject
from auditor.triggers import SPARED


@dataclass(frozen=True, eq=False)
class Suspects:
    names: list[str]
    scores: Scores
    labels: Tensor  # the given label, else the predicted one
    unreadable: dict[str, str]


@dataclass(eq=False)
class Context:
    subject: Subject
    rule: Rule
    preset: str
    checks: Collection[str]
    suspect_set: SampleSet | None
    fpr: float
    seed: int
    progress: Progress

    @cached_property
    def in_scope(self) -> bool:
        model = self.subject.model
        return self.rule.covers(model.shape[1:], model.classes, len(self.subject.labels))

    @cached_property
    def search(self) -> Search:
        preset, subject = PRESETS[self.preset], self.subject
        probes = [
            name for name in preset.probes if ("neural_cleanse" if name == "patch" else "trigger_search") in self.checks
        ]
        return search(
            subject.model, subject.clean.images, subject.labels, probes, preset.attempts, self.seed, self.progress
        )

    @cached_property
    def weighed(self) -> list[Weighed]:
        return self.rule.weigh([candidate.reading for candidate in self.search.candidates], self.in_scope)

    @cached_property
    def recovered(self) -> list[Finding]:
        return findings_from(self.search, self.weighed, self.subject, self.rule, self.in_scope)

    @property
    def has_searched(self) -> bool:
        return "search" in vars(self)

    @cached_property
    def screen(self) -> Screen:
        self.progress("fitting Orion, TED and Activation Clustering")
        subject, altered = self.subject, None
        if not self.suspect_set and self.has_searched and self.recovered and (trigger := self.recovered[0].trigger):
            unseen = self.search.unseen
            victims = unseen[torch.tensor(trigger.goals)[subject.labels[unseen]] != SPARED]
            altered = trigger(subject.clean.images[victims]), victims
        return Screen(subject.model, subject.clean.images, subject.labels, altered)

    @cached_property
    def suspects(self) -> Suspects | None:
        if not self.suspect_set:
            return None
        model, screen = self.subject.model, self.screen
        self.progress(f"screening {len(self.suspect_set.samples)} suspect inputs")
        samples, parts, unreadable = [], [], dict(self.suspect_set.skipped)
        for batch in batches(self.suspect_set.samples, model.preprocessing, model.batch_size):
            unreadable |= batch.unreadable
            samples += batch.readable
            parts += [screen(batch.images)] if batch.readable else []
        if not parts:
            raise InputError(f"{self.suspect_set.name} holds no readable image")
        scores = Scores.join(parts)
        given = [self.subject.known_class(sample.label) for sample in samples]
        labels = torch.tensor(
            [own if label is None else label for label, own in zip(given, scores.predicted.tolist(), strict=True)]
        )
        return Suspects([sample.name for sample in samples], scores, labels, unreadable)
