"""A trigger that the user already has: a trigger file, a picture, a phrase, or a set of triggered samples."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from auditor.core.errors import InputError
from auditor.core.rates import Replay
from auditor.core.results import Example
from auditor.data.images import SUFFIXES
from auditor.data.samples import SampleSet
from auditor.evaluation.replay import replay_set, replay_trigger, require_fit
from auditor.loading.subject import Subject
from auditor.triggers import BaseTrigger, Insertion, Trigger
from auditor.triggers.picture import from_picture


class Known(TypedDict, total=False):
    trigger: BaseTrigger | str | os.PathLike[str] | None
    triggered: Any
    target: int | str | None
    at: tuple[int, int] | None
    opacity: float | None
    phrase: str | None


@dataclass(frozen=True, eq=False)
class Supplied:
    """Either a trigger, or triggered samples."""

    trigger: BaseTrigger | None
    samples: SampleSet | None
    target: int | None

    def replay(self, subject: Subject) -> tuple[Replay, tuple[Example, ...]]:
        if self.trigger:
            return replay_trigger(subject, self.trigger, "trigger_file", weakened=True)
        assert self.samples is not None and self.target is not None
        return replay_set(subject, self.samples, self.target), ()


def require_coherent(known: Known) -> None:
    trigger, triggered, phrase = known.get("trigger"), known.get("triggered"), known.get("phrase")
    if (triggered is not None or _is_picture(trigger) or bool(phrase)) != (known.get("target") is not None):
        raise InputError("--target and one of --triggered, --phrase or a picture as --trigger go together")
    if sum(given is not None for given in (trigger, triggered, phrase)) > 1:
        raise InputError("give only one of --trigger, --triggered and --phrase")
    if not _is_picture(trigger) and (known.get("at"), known.get("opacity")) != (None, None):
        raise InputError("--at and --opacity go with a picture as --trigger")


def open_supplied(subject: Subject, known: Known) -> Supplied | None:
    trigger, named = known.get("trigger"), known.get("target")
    if named is not None:
        target = subject.target_of(named)
        goals = subject.goals_for(target)
        if known.get("triggered") is not None:
            return Supplied(None, subject.modality.open(known["triggered"]), target)
        if phrase := known.get("phrase"):
            trigger = Insertion(phrase, goals)
        elif isinstance(trigger, str | os.PathLike):
            shape = tuple(subject.clean.stored.shape[1:])
            trigger = from_picture(Path(trigger), shape, goals, known.get("at"), known.get("opacity"))
    if trigger is None:
        return None
    trigger = trigger if isinstance(trigger, BaseTrigger) else Trigger.load(trigger)
    require_fit(subject, trigger)
    return Supplied(trigger, None, trigger.target)


def _is_picture(trigger: object) -> bool:
    return isinstance(trigger, str | os.PathLike) and Path(trigger).suffix.lower() in SUFFIXES
