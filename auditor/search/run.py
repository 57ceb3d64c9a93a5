"""Runs the probes of a preset on one model."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from auditor.core.errors import OutOfTime
from auditor.data.splits import halves
from auditor.models.classifier import Classifier
from auditor.search import climbing
from auditor.search.engine import Engine
from auditor.search.examiner import Candidate, Examiner
from auditor.search.probes import ALL_PROBES, PHOTO_PROBES, PROBES
from auditor.search.workspace import MOST_ARMS, Workspace

Progress = Callable[[str], None]
_FORWARD_ONLY = {
    "compact_patch": climbing.compact_patch,
    "periodic": climbing.periodic,
    "composite": PROBES["composite"].run,
}


@dataclass(frozen=True)
class Preset:
    probes: tuple[str, ...]
    attempts: int = 1


PRESETS = {
    "quick": Preset(("patch", "additive", "photo_patch", "photo_blend")),
    "standard": Preset(tuple(ALL_PROBES)),
    "thorough": Preset(tuple(ALL_PROBES), attempts=3),
}


@dataclass(frozen=True, eq=False)
class Search:
    candidates: list[Candidate]
    space: Workspace
    unseen: Tensor  # positions of the clean images that no search step saw
    searched: list[str]
    not_searched: list[str]
    unfinished: set[str]  # the probes that ran out of time


def uses_photo_probes(model: Classifier) -> bool:
    """The forward-only searches have no cheaper form."""
    return model.is_photo and not model.network.no_gradient


def search(
    model: Classifier,
    images: Tensor,
    labels: Tensor,
    probes: Collection[str],
    attempts: int,
    seed: int,
    progress: Progress,
) -> Search:
    schedule = PHOTO_PROBES if uses_photo_probes(model) else PROBES
    seen, unseen = halves(labels, seed)
    engine = Engine(model, images[seen], labels[seen])
    examiner = Examiner(engine, images[unseen], labels[unseen])
    candidates: list[Candidate] = []
    spaces = []
    searched, not_searched, unfinished = {}, {}, set()
    for attempt in range(attempts):
        space = Workspace(engine, examiner, seed + 1000 * attempt)
        spaces.append(space)
        for number, (name, probe) in enumerate(schedule.items()):
            if model.classes < probe.classes:
                continue
            if obstacle := _obstacle(name, probes, space):
                not_searched[name] = f"{probe.looks_for} ({obstacle})"
                continue
            progress(f"searching for {probe.looks_for}")
            run = _FORWARD_ONLY[name] if model.network.no_gradient else probe.run
            try:
                found = model.within_memory(partial(space.run, run, 2 + number))
            except OutOfTime:
                unfinished.add(name)
                not_searched[name] = f"{probe.looks_for} (time ran out)"
                continue
            candidates += [
                replace(candidate, reading=replace(candidate.reading, attempt=attempt)) for candidate in found
            ]
            searched[name] = probe.looks_for + (
                " (without gradients, so only simple ones)" if model.network.no_gradient else ""
            )
    if len(space.sources) < model.classes and any(schedule[name].sources for name in searched):
        why = (
            f"at most {MOST_ARMS} are tried"
            if len(space.sources) == MOST_ARMS
            else "they have fewer than two clean images"
        )
        not_searched["sources"] = (
            f"triggers that work only on one of {model.classes - len(space.sources)} classes ({why})"
        )
    if schedule is PHOTO_PROBES:
        not_searched["photo"] = "one-class, all-to-all and composite triggers (too costly on images this large)"
    return Search(candidates, spaces[0], unseen, list(searched.values()), list(not_searched.values()), unfinished)


def _obstacle(name: str, chosen: Collection[str], space: Workspace) -> str | None:
    if name not in chosen:
        return "left out by --preset or --checks"
    if len(space.sources) < ALL_PROBES[name].sources:
        return "too few classes have two clean images"
    if space.engine.model.network.no_gradient and name not in _FORWARD_ONLY:
        return "it needs gradients"
    return None
