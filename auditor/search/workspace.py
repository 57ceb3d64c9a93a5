"""What the probes of one search share."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from auditor.evaluation import Candidate
from auditor.evaluation.images import ImageEvaluator
from auditor.models.features import class_means
from auditor.search.batch import Batch
from auditor.search.optimiser import Objective, Optimiser
from auditor.search.probe import Probe, Workspace
from auditor.search.windows import excited_windows
from auditor.triggers import FAMILIES

MOST_CLASSES = 48  # past this many classes, targets are shortlisted and sources sampled
_SHORTLIST = 24
_SCOUTS = 16
_RADIUS_FACTORS, _WORKING_SHARE, _HEADROOM = (0.6, 1.0, 1.7, 3.0), 0.8, 1.5


class ImageWorkspace(Workspace):
    def __init__(self, evaluator: ImageEvaluator, attempt: int) -> None:
        super().__init__(evaluator, attempt)
        self.evaluator, self.classes = evaluator, self.task.classes
        self.windows_found: Batch | None = None  # on large images, the best compact patches

    @property
    def optimiser(self) -> Optimiser:
        return Optimiser(self.seen, self.random)

    def _engine_for(self, name: str) -> Optimiser:
        return Optimiser(self.seen, self.stream(name))

    def obstacle(self, probe: Probe) -> str | None:
        return "too few classes have two clean images" if len(self.sources) < probe.sources else super().obstacle(probe)

    def gaps(self, probes: list[Probe]) -> list[str]:
        if any(probe.costly for probe in probes):
            return ["one-class, all-to-all and composite triggers (too costly on images this large)"]
        left = self.classes - len(self.sources) if any(probe.sources for probe in probes) else 0
        why = f"at most {MOST_CLASSES} are tried" if len(self.sources) == MOST_CLASSES else "they have too few images"
        return [f"triggers that work only on one of {left} classes ({why})"] if left else []

    def finalists(self, batch: Batch, resize: bool = False) -> list[Candidate]:
        """With `resize`, each trigger is scaled to a little more than the least size that works."""
        singles = [batch[n : n + 1] for n in range(len(batch))]
        headroom = _HEADROOM if resize else 1.0
        singles = [replace(s, radius=s.radius * headroom * self._least_factor(s)) if resize else s for s in singles]
        return [Candidate("", single.trigger(self.optimiser.shape), headroom=headroom) for single in singles]

    def _least_factor(self, single: Batch) -> float:
        optimiser, factors = self.optimiser, torch.tensor(_RADIUS_FACTORS, device=single.radius.device)
        targets = single.goals[0, optimiser.labels]
        victims = torch.nonzero(self.task.victims(targets, optimiser.logits))[
            : 16 if self.seen.model.is_costly else 64, 0
        ]
        if not len(victims):
            return 1.0
        scaled = replace(Batch.join(*[single] * len(factors)), radius=single.radius * factors)
        margins = self.task.margin(optimiser.try_on(scaled, optimiser.images[victims]), targets[victims])
        weakest = margins.quantile(1 - _WORKING_SHARE, 1).cummax(0).values.cpu().numpy()
        return float(np.exp(np.interp(0, weakest, np.log(_RADIUS_FACTORS))))

    @cached_property
    def class_gaps(self) -> Tensor:
        """(source, target): how far the target trails on clean images."""
        whole = self.evaluator.subject
        means = class_means(whole.outputs, whole.labels, self.classes).to(whole.model.device)
        return means.diagonal()[:, None] - means

    @cached_property
    def sources(self) -> Tensor:
        """The classes with images both to search on and to measure on, best stocked first."""
        searched, unseen = (
            torch.bincount(labels, minlength=self.classes)
            for labels in (self.optimiser.labels, self.evaluator.unseen.labels.to(self.seen.model.device))
        )
        stock = torch.minimum(searched, unseen)
        return stock.argsort(descending=True, stable=True)[: min(int((stock > 0).sum()), MOST_CLASSES)]

    @cached_property
    def targets(self) -> Tensor:
        """Every class that has a victim, or the shortlist, whose cost does not grow with the class count."""
        labels = self.optimiser.labels
        if self.classes <= MOST_CLASSES:
            return torch.nonzero(torch.bincount(labels, minlength=self.classes) < len(labels))[:, 0]
        scout = self._engine_for("scouts")
        gains = [
            self.window_gains.amax(0),
            *(_scouted(scout, name) for name in ("patch", "additive", "warp", "input_aware")),
        ]
        ranks = torch.stack([gain.argsort(descending=True).argsort() for gain in gains])
        return ranks.amin(0).argsort(stable=True)[:_SHORTLIST]

    @cached_property
    def windows(self) -> Batch:
        return excited_windows(self._engine_for("windows"))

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
        members = self.optimiser.labels[None] == classes[:, None]
        order = members.int().argsort(dim=1, descending=True, stable=True)
        return order.gather(1, torch.arange(count, device=order.device) % members.sum(1, keepdim=True))

    @cached_property
    def _window_lift(self) -> tuple[Tensor, Tensor]:
        chosen = torch.arange(min(len(self.optimiser.labels), max(40, len(self.sources))), device=self.sources.device)
        if len(self.sources) > 1:
            chosen = self.examples(self.sources, max(40 // len(self.sources), 1)).flatten()
        return self.optimiser.labels[chosen], self.optimiser.lift(self.windows, chosen)


def _scouted(optimiser: Optimiser, family: str) -> Tensor:
    """Each class's best gain when triggers with no target choose their own winner."""

    def strongest_gain(logits: Tensor, hidden: list[Tensor], clean: Tensor) -> Tensor:
        change = (logits - clean).mean(1)
        return (4 * (change - change.mean(1, keepdim=True))).logsumexp(1)

    batch = optimiser.start(FAMILIES[family], optimiser.labels.new_zeros(_SCOUTS, optimiser.task.classes))
    return optimiser.gains(optimiser.push(batch, 30, 2, Objective(strongest_gain)), 8).amax(0)
