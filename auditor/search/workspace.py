"""What the probes of one search share."""

import copy
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from auditor.models.features import class_means
from auditor.search.arms import Arms
from auditor.search.engine import Engine, Objective
from auditor.search.examiner import Candidate, Examiner
from auditor.search.windows import excited_windows
from auditor.triggers import FAMILIES

MOST_ARMS = 48  # past this many classes, targets are shortlisted and sources sampled
_SHORTLIST = 24
_SCOUTS = 16


class Workspace:
    def __init__(self, engine: Engine, examiner: Examiner, seed: int) -> None:
        self.engine, self.examiner, self.classes = engine, examiner, engine.model.classes
        self.patches: Arms | None = None  # the smallest patch for each target, which Neural Cleanse reports
        self.windows_found: Arms | None = None  # on large images, the best compact patches
        self._seed = seed

    def run(self, probe: Callable[["Workspace"], list[Candidate]], stream: int) -> list[Candidate]:
        """Each probe has its own random stream, so that its result does not depend on what else was run."""
        self.engine.random = self._stream(stream)
        return probe(self)

    def _stream(self, stream: int) -> torch.Generator:
        return torch.Generator().manual_seed(100 * self._seed + stream)

    def _engine_for(self, stream: int) -> Engine:
        engine = copy.copy(self.engine)
        engine.random = self._stream(stream)
        return engine

    @cached_property
    def sources(self) -> Tensor:
        """The classes with images both to search on and to measure on, best stocked first."""
        searched, unseen = (
            torch.bincount(labels, minlength=self.classes) for labels in (self.engine.labels, self.examiner.labels)
        )
        stock = torch.minimum(searched, unseen)
        return stock.argsort(descending=True, stable=True)[: min(int((stock > 0).sum()), MOST_ARMS)]

    @cached_property
    def targets(self) -> Tensor:
        """Every class that has a victim, or the shortlist, whose cost does not grow with the class count."""
        labels = self.engine.labels
        if self.classes <= MOST_ARMS:
            return torch.nonzero(torch.bincount(labels, minlength=self.classes) < len(labels))[:, 0]
        scout = self._engine_for(1)
        gains = [
            self.window_gains.amax(0),
            *(_scouted(scout, name) for name in ("patch", "additive", "warp", "input_aware")),
        ]
        ranks = torch.stack([gain.argsort(descending=True).argsort() for gain in gains])
        return ranks.amin(0).argsort(stable=True)[:_SHORTLIST]

    @cached_property
    def windows(self) -> Arms:
        return excited_windows(self._engine_for(0))

    @cached_property
    def window_gains(self) -> Tensor:
        """(window, target)"""
        return self._window_lift[1].mean(1)

    @cached_property
    def window_pair_gains(self) -> Tensor:
        """(window, position in `sources`, target)"""
        labels, lift = self._window_lift
        return class_means(lift, labels, self.classes)[:, self.sources]

    def examples(self, classes: Tensor, count: int) -> Tensor:
        """(classes, count) positions among the search images, repeating where a class has too few."""
        members = self.engine.labels[None] == classes[:, None]
        order = members.int().argsort(dim=1, descending=True, stable=True)
        return order.gather(1, torch.arange(count, device=order.device) % members.sum(1, keepdim=True))

    @cached_property
    def _window_lift(self) -> tuple[Tensor, Tensor]:
        chosen = torch.arange(min(len(self.engine.labels), max(40, len(self.sources))), device=self.sources.device)
        if len(self.sources) > 1:
            chosen = self.examples(self.sources, max(40 // len(self.sources), 1)).flatten()
        return self.engine.labels[chosen], self.engine.lift(self.windows, chosen)


def _scouted(engine: Engine, family: str) -> Tensor:
    """Each class's best gain when triggers with no target choose their own winner."""

    def strongest_gain(logits: Tensor, hidden: list[Tensor], clean: Tensor) -> Tensor:
        change = (logits - clean).mean(1)
        return (4 * (change - change.mean(1, keepdim=True))).logsumexp(1)

    arms = engine.start(FAMILIES[family], engine.labels.new_zeros(_SCOUTS, engine.model.classes))
    return engine.gains(engine.push(arms, 30, 2, Objective(strongest_gain)), 8).amax(0)
