"""What the image probes of one search share, and the three stages that they are made of.

1. `sweep` tries rough triggers, forward only. One pass shows what a trigger does for every target at once.
2. `aimed` gives the likeliest targets their best starts.
3. `narrow` moves them by gradient, in rounds that give more images to fewer candidates.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from auditor.core.results import Covered
from auditor.evaluation import Candidate
from auditor.evaluation.images import LEAST_VICTIMS, ImageEvaluator
from auditor.models.features import class_means
from auditor.models.lanes import Once
from auditor.search.batch import Batch
from auditor.search.effort import Effort, Round
from auditor.search.image_kinds import has_fine_tune_size
from auditor.search.optimiser import AIMLESS, SELECTIVE, SURE, Aim, Optimiser
from auditor.search.probe import Probe, Workspace
from auditor.triggers import BaseTrigger, Trigger
from auditor.triggers.splice import Splice

MOST_SOURCES = 48
_CHUNK, _RECHECKED, _RECHECK_IMAGES = 32, 0.15, 4
_PRIOR = 0.7  # the weight of a target's standing on clean images, beside that of its best start
_NEEDED = 4.0
_SECOND_START = 1.0  # what a further start for the same target gives up, in standard deviations
_HEADROOM, _SHARPENING = 1.3, Round(1, 50, 12)
_THRIFT = 1.5  # a rare kind of backdoor gets the usual share of a search, to this power


@dataclass(frozen=True, eq=False)
class Starts:
    batch: Batch
    gains: Tensor  # (candidates, targets)

    def __add__(self, other: Starts) -> Starts:
        return Starts(Batch.join(self.batch, other.batch), torch.cat([self.gains, other.gains]))

    def loudest(self, count: int) -> Batch:
        return self.batch[self.gains.amax(1).argsort(descending=True, stable=True)[:count]]


class ImageWorkspace(Workspace):
    def __init__(self, evaluator: ImageEvaluator, attempt: int) -> None:
        super().__init__(evaluator, attempt)
        # In a small model that was trained from scratch, a real trigger may inflate its layers too.
        is_fine_tune = self.task.classes > 1 and has_fine_tune_size(self.seen)
        gauge = evaluator.geometry.gauge if is_fine_tune else None
        self.evaluator, self.optimiser = evaluator, Optimiser(self.seen, self.random, self.base, gauge)
        self.effort = self._usual_effort = Effort.for_cost(self.seen.model.cost)
        self._once = Once()

    def run(self, name: str, probe: Probe) -> list[Candidate]:
        return probe.find(self._for_job(name, Effort(self._usual_effort.share ** (_THRIFT if probe.is_rare else 1))))

    def shared[Result](self, work: Callable[[ImageWorkspace], Result]) -> Result:
        """Work that several probes build on. It is done once, and the same whichever of them asks first."""
        return self._once(work, lambda: work(self._for_job(work.__name__, self._usual_effort)))

    def _for_job(self, name: str, effort: Effort) -> ImageWorkspace:
        """Jobs run side by side, so each has its own random stream."""
        space = copy.copy(self)
        space.optimiser, space.effort = copy.copy(self.optimiser), effort
        space.optimiser.random = self.stream(name)
        return space

    def sharpened(self, trigger: BaseTrigger) -> BaseTrigger:
        assert isinstance(trigger, Trigger)
        if self.seen.model.network.no_gradient or isinstance(trigger.family, Splice):
            return trigger
        batch = Batch.of(trigger).with_radius(min(_HEADROOM * trigger.radius, trigger.family.radii[2]))
        aim = SURE if trigger.source is None else SELECTIVE
        return self.narrow(aim, batch.to(self.seen.model.device), _SHARPENING).trigger(trigger.shape)

    def obstacle(self, probe: Probe) -> str | None:
        return "too few classes have two clean images" if len(self.sources) < probe.sources else super().obstacle(probe)

    def gaps(self, probes: list[Probe]) -> list[Covered]:
        measured = int((self.evaluator.unseen.labels.bincount()[self.sources.cpu()] >= LEAST_VICTIMS).sum())
        left = self.task.classes - measured if any(probe.sources for probe in probes) else 0
        why = "the cost sets a limit" if measured == self._most_sources else "they have too few images"
        kinds = {f"triggers that work only on one class, for {left} of the {self.task.classes}": why} if left else {}
        victims = self.task.open_targets(self.evaluator.unseen.outputs).sum(0) * self.optimiser.is_open.any(0).cpu()
        if probes and (rare := int((victims < LEAST_VICTIMS).sum())):
            kinds[f"triggers for {rare} of the {self.task.targets} targets"] = "too few images could show them"
        return [Covered(kind, False, why) for kind, why in kinds.items()]

    def sweep(self, draw: Callable[[int], Batch], count: int) -> Starts:
        """The rough triggers that lift some target most. `draw` makes a number of them."""
        count, loudest = self.effort.many(count), list[Batch]()
        for size in torch.arange(count).split(_CHUNK):
            batch = draw(len(size))
            chosen = self.optimiser.victims(batch, self.task.least_batch)
            tried = replace(batch, merit=self.gains(self.optimiser.lifts(batch, chosen)).amax(1))
            kept = max(round(_RECHECKED * count), min(count, 6))
            loudest = [Batch.join(*loudest, tried).best(kept, each=kept)]
        return self.tried(loudest[0])

    def tried(self, batch: Batch) -> Starts:
        """All are tried on the same few images, of different classes."""
        classes = self.optimiser.labels.unique()
        classes = classes[torch.randperm(len(classes), generator=self.optimiser.random)[:_RECHECK_IMAGES]]
        chosen = self.examples(classes, -(-_RECHECK_IMAGES // len(classes))).flatten()
        return Starts(batch, self.gains(self.optimiser.lifts(batch, chosen)))

    def gains(self, lifts: Tensor) -> Tensor:
        """(candidates, targets). Hiding an image's own class lifts all others alike, which says nothing for any one."""
        usual = lifts.nanmean(2, keepdim=True) / 2 if self.task.classes > 2 else 0
        return (lifts - usual).nanmean(1).nan_to_num(0, 0, 0)

    def scouted(self, starts: Starts, full: Round) -> Starts:
        """Where targets are too many to try each, the loudest starts also choose their own."""
        scouts = self.effort.scaled(full)
        if self.task.targets <= 2 * scouts.entrants or self.seen.model.network.no_gradient:
            return starts
        return starts + self.tried(
            self.optimiser.move(AIMLESS, starts.loudest(scouts.entrants), scouts.steps, scouts.images)
        )

    def aimed(self, starts: Starts, count: int) -> Batch:
        """The `count` most promising pairs of a start and a target, at full effort, the best first."""
        count = self.effort.many(count)
        each = max(count - (self.task.targets > 1), 1)  # the rule measures a leader against its rivals
        gains, rows = starts.gains.topk(min(each, len(starts.batch)), 0)
        standing = _standardised(gains[0]) + _PRIOR * self.prior
        promise = standing - _SECOND_START * torch.arange(len(rows), device=rows.device)[:, None]
        promise, order = promise.flatten().sort(descending=True, stable=True)
        order = order[promise > -torch.inf][:count]
        return replace(starts.batch[rows.flatten()[order]], goals=self.task.goals(order % self.task.targets))

    def narrow(
        self, aim: Aim, batch: Batch, *rounds: Round, bonus: Callable[[Batch], Tensor | float] = lambda batch: 0.0
    ) -> Batch:
        """`batch` enters the first round as it is. The last one has one candidate a goal."""
        if self.seen.model.network.no_gradient:
            return batch.best(self.effort.many(rounds[-1].entrants))
        for number, full in enumerate(rounds):
            this = self.effort.scaled(full)
            if number:
                each = 1 if number == len(rounds) - 1 else max(this.entrants // 3, 2)
                batch, aim = batch.best(this.entrants, bonus(batch), each), replace(aim, contrasts=False)
            # Few targets leave room for more images each.
            images = min(max(this.images * this.entrants // len(batch), this.images), 2 * this.images)
            batch = self.optimiser.move(aim, batch, this.steps, images)
        return batch

    def finalists(self, batch: Batch, swept: Starts | None = None) -> list[Candidate]:
        triggers = (batch[n : n + 1].trigger(self.optimiser.shape) for n in range(len(batch)))
        gains = swept.gains.amax(0)[batch.targets].tolist() if swept else [None] * len(batch)
        return [Candidate("", trigger, rough_gain=gain) for trigger, gain in zip(triggers, gains, strict=True)]

    @cached_property
    def prior(self) -> Tensor:
        """Training a backdoor in also lifts its target a little on clean samples. One with no victim is ruled out."""
        scores, is_open = self.task.scores(self.optimiser.outputs), self.optimiser.is_open
        standing = _standardised(scores.where(is_open, torch.nan).nanmean(0))
        if self.task.classes == 1:  # switching every label off is harder than any one, and must be tried too
            standing[self.task.needed(self.seen.outputs)] += _NEEDED
        return standing.where(is_open.any(0), -torch.inf)

    @cached_property
    def class_gaps(self) -> Tensor:
        """(source, target): how far the target trails on clean images."""
        whole = self.evaluator.subject
        means = class_means(whole.outputs, whole.labels, self.task.classes).to(whole.model.device)
        return (means.diagonal()[:, None] - means) / self.task.unit

    @cached_property
    def sources(self) -> Tensor:
        """The classes with images both to search on and to measure on, best stocked first."""
        searched, unseen = (
            torch.bincount(labels, minlength=self.task.classes)
            for labels in (self.optimiser.labels, self.evaluator.unseen.labels.to(self.seen.model.device))
        )
        stock = torch.minimum(searched, unseen)
        return stock.argsort(descending=True, stable=True)[: min(int((stock > 0).sum()), self._most_sources)]

    def examples(self, classes: Tensor, count: int) -> Tensor:
        """(classes, count) random positions among the search images, repeating where a class has too few."""
        members = self.optimiser.labels[None] == classes[:, None]
        lots = torch.rand(members.shape, generator=self.optimiser.random).to(members.device)
        order = (members + lots + members * self.optimiser.is_sure).argsort(dim=1, descending=True)
        return order.gather(1, torch.arange(count, device=order.device) % members.sum(1, keepdim=True))

    @property
    def _most_sources(self) -> int:
        return min(self._usual_effort.many(2 * MOST_SOURCES), MOST_SOURCES)


def _standardised(values: Tensor) -> Tensor:
    centred = (values - values.nanmedian()).nan_to_num()
    return centred / (centred.square().mean().sqrt() + 1e-9)
