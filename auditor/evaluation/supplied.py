"""A trigger that the user already has: a trigger file, a picture, a phrase, or a set of triggered inputs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from auditor.attacks.replay import Replay
from auditor.core.errors import InputError
from auditor.core.results import CheckResult, Example
from auditor.data.images import SUFFIXES
from auditor.evaluation.replay import judge_supplied, replay_set, replay_trigger
from auditor.loading.subject import Subject
from auditor.triggers import AnyTrigger, Insertion, Trigger, all_to_one
from auditor.triggers.picture import from_picture

TriggerSource = AnyTrigger | str | os.PathLike[str]


@dataclass(frozen=True)
class Supplied:
    trigger: TriggerSource | None = None
    triggered: Any = None
    target: int | str | None = None
    at: tuple[int, int] | None = None
    opacity: float | None = None
    phrase: str | None = None

    def __post_init__(self) -> None:
        if (self.triggered is not None or self._is_picture or bool(self.phrase)) != (self.target is not None):
            raise InputError("--target and one of --triggered, --phrase or a picture as --trigger go together")
        if sum(given is not None for given in (self.trigger, self.triggered, self.phrase)) > 1:
            raise InputError("give only one of --trigger, --triggered and --phrase")
        if not self._is_picture and (self.at, self.opacity) != (None, None):
            raise InputError("--at and --opacity go with a picture as --trigger")

    @property
    def _is_picture(self) -> bool:
        return isinstance(self.trigger, str | os.PathLike) and Path(self.trigger).suffix.lower() in SUFFIXES

    def load(self, subject: Subject) -> AnyTrigger | None:
        if self.phrase and self.target is not None:
            return Insertion(self.phrase, all_to_one(subject.target_of(self.target), subject.model.classes))
        if self.trigger is None or isinstance(self.trigger, AnyTrigger):
            return self.trigger
        if self.target is None:
            return Trigger.load(Path(self.trigger))
        if subject.model.medium == "text":
            raise InputError("a picture is no trigger for a text model: give --phrase")
        goals = all_to_one(subject.target_of(self.target), subject.model.classes)
        return from_picture(Path(self.trigger), subject.model.shape, goals, self.at, self.opacity)

    def replay(self, subject: Subject) -> tuple[Replay, tuple[Example, ...], CheckResult] | None:
        if trigger := self.load(subject):
            replayed, examples = replay_trigger(
                subject, trigger, torch.arange(len(subject.labels)), "trigger_file", True
            )
            return replayed, examples, judge_supplied(replayed, trigger.source, trigger.proves, examples)
        if self.target is None:
            return None
        replayed = replay_set(subject, subject.open(self.triggered), subject.target_of(self.target))
        return replayed, (), judge_supplied(replayed)
