"""Runs the probes of a preset on one model."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from torch import Tensor

from auditor.data.splits import halves
from auditor.models.classifier import Classifier
from auditor.search import climbing
from auditor.search.engine import Engine
from auditor.search.examiner import Candidate, Examiner
from auditor.search.probes import PROBES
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
    "quick": Preset(("patch", "additive")),
    "standard": Preset(tuple(PROBES)),
    "thorough": Preset(tuple(PROBES), attempts=3),
}


@dataclass(frozen=True, eq=False)
class Search:
    candidates: list[Candidate]
    space: Workspace
    unseen: Tensor  # positions of the clean images that no search step saw
    searched: list[str]
    not_searched: list[str]


def search(
    model: Classifier,
    images: Tensor,
    labels: Tensor,
    probes: Collection[str],
    attempts: int,
    seed: int,
    progress: Progress,
) -> Search:
    seen, unseen = halves(labels, seed)
    engine = Engine(model, images[seen], labels[seen])
    examiner = Examiner(engine, images[unseen], labels[unseen])
    candidates: list[Candidate] = []
    searched, not_searched = {}, {}
    for attempt in range(attempts):
        space = Workspace(engine, examiner, seed + 1000 * attempt)
        for number, (name, probe) in enumerate(PROBES.items()):
            if model.classes < probe.classes:
                continue
            if obstacle := _obstacle(name, probes, space):
                not_searched[name] = f"{probe.looks_for} ({obstacle})"
                continue
            progress(f"searching for {probe.looks_for}")
            space.reseed(2 + number)
            found = _FORWARD_ONLY[name](space) if model.network.no_gradient else probe.run(space)
            candidates += [
                replace(candidate, reading=replace(candidate.reading, attempt=attempt)) for candidate in found
            ]
            searched[name] = probe.looks_for + (
                " (without gradients, so only simple ones)" if model.network.no_gradient else ""
            )
    if len(space.sources) < model.classes and any(PROBES[name].sources for name in searched):
        why = (
            f"at most {MOST_ARMS} are tried"
            if len(space.sources) == MOST_ARMS
            else "they have fewer than two clean images"
        )
        not_searched["sources"] = (
            f"triggers that work only on one of {model.classes - len(space.sources)} classes ({why})"
        )
    return Search(candidates, space, unseen, list(searched.values()), list(not_searched.values()))


def _obstacle(name: str, chosen: Collection[str], space: Workspace) -> str | None:
    if name not in chosen:
        return "left out by --preset or --checks"
    if len(space.sources) < PROBES[name].sources:
        return "too few classes have two clean images"
    if space.engine.model.network.no_gradient and name not in _FORWARD_ONLY:
        return "it needs gradients"
    return None
