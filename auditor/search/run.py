"""Runs the probes of a preset on one model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from auditor.core.errors import InputError, failure
from auditor.core.rates import Rate
from auditor.core.results import Covered
from auditor.evaluation import Candidate, Evaluator
from auditor.models.lanes import side_by_side
from auditor.search.probe import Workspace
from auditor.search.probes import PROBES, WORKSPACES
from auditor.triggers import BaseTrigger

ATTEMPTS = {"quick": 1, "standard": 1, "thorough": 3}  # how often each preset repeats its probes


@dataclass(frozen=True, eq=False)
class Search:
    """Each probe that applies is in one of the three mappings, by name."""

    candidates: list[Candidate] = field(default_factory=list)
    searched: dict[str, str] = field(default_factory=dict)  # what it looked for
    skipped: dict[str, str] = field(default_factory=dict)  # why it did not run
    failed: dict[str, str] = field(default_factory=dict)  # why it did not finish
    gaps: list[Covered] = field(default_factory=list)  # what the probes that ran could not cover

    def coverage(self, caught: Mapping[str, Rate]) -> list[Covered]:
        if not (self.searched or self.failed):
            return [Covered("any trigger", False)]
        return [
            *(
                Covered(kind, True, caught=caught.get(name))
                for name, kind in self.searched.items()
                if name not in self.failed
            ),
            *(Covered(PROBES[name].looks_for, False, why) for name, why in (self.skipped | self.failed).items()),
            *self.gaps,
        ]


def search(evaluator: Evaluator, preset: str, chosen: Collection[str]) -> Search:
    """A probe that breaks is recorded, and takes nothing else with it."""
    subject, found = evaluator.subject, Search()
    run, probes = subject.model.run, {name: probe for name, probe in PROBES.items() if probe.applies(evaluator)}
    total, spent = ATTEMPTS[preset] * sum(probes[name].cost for name in probes if name in chosen), 0.0
    for attempt in range(ATTEMPTS[preset]):
        with run.overtime():
            space = WORKSPACES[subject.modality.name](evaluator, attempt)
        for name, probe in probes.items():
            if why := space.obstacle(probe) if name in chosen else "left out by --preset or --checks":
                found.skipped[name] = why
        # The longest start first, so that the lanes end together.
        names = sorted((name for name in probes if name not in found.skipped), key=lambda name: -probes[name].cost)
        jobs, outcomes = [partial(_outcome, space, name) for name in names], dict[str, list[Candidate] | str]()
        with side_by_side(run, subject.model.lanes, jobs) as results:
            for name, result in zip(names, results, strict=True):
                run.say(f"searching for {probes[name].looks_for}", spent / total)
                outcomes[name], spent = result(), spent + probes[name].cost
        for name in filter(outcomes.__contains__, probes):
            if isinstance(outcome := outcomes[name], str):
                found.failed[name] = outcome
            else:
                found.candidates.extend(outcome)
                found.searched[name] = probes[name].looks_for
    return replace(found, gaps=space.gaps([probes[name] for name in found.searched]))


def _outcome(space: Workspace, name: str) -> list[Candidate] | str:
    """A probe's candidates, or why it did not finish."""
    try:
        candidates = space.seen.model.run.within_memory(partial(space.run, name, PROBES[name]))
    except InputError:
        raise
    except Exception as error:
        return failure(error)
    return [replace(c, probe=name, attempt=space.attempt, is_smallest=PROBES[name].shrinks) for c in candidates]


def sharpened(evaluator: Evaluator, trigger: BaseTrigger) -> BaseTrigger:
    return WORKSPACES[evaluator.subject.modality.name](evaluator, 0).sharpened(trigger)
