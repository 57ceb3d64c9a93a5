"""Chooses the recipe and the size that make a model work on the clean set, whatever the scale of its outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from auditor.data.reading import CleanSet
from auditor.loading.feeds import Feed
from auditor.loading.truth import Names, read_truth
from auditor.tasks import TASKS, Embedding, SingleLabel

_FIRST_ROUND, _LAST_ROUND, _FINALISTS = 18, 120, 2  # samples, samples and recipes
_WORKS = 0.6
_TYPICAL_LEADS = torch.logspace(-1, 2, 13, base=2)  # capped, so that a task with no errors still tells recipes apart
_CLEARLY, _SURELY = 2.0, 3.0  # standard errors
_LEAST_LOSS_GAIN, _LEAST_VARIETY_GAIN = 0.01, 0.15
_NEAR, _ERRORS_LEFT = math.log(2.5), 0.3  # a ratio of contrasts, and a share of the errors
_COLLAPSED, _LIVELIER = 0.1, 20  # an encoder's spread, and the multiple of it that another recipe must give
_BROAD = 10  # labelled classes that stand for all of a model's, however many it has


@dataclass(frozen=True, eq=False)
class _Trial:
    feed: Feed
    losses: Tensor  # one a sample
    wrong: Tensor | None  # None unless labels of several classes were matched to outputs
    classes: float  # how many the labels cover or, without them, the steady answers

    @property
    def loss(self) -> float:
        return float(self.losses.mean().nan_to_num(math.inf))

    @property
    def accuracy(self) -> float:
        """Unlabelled samples contradict nothing."""
        return 1.0 if self.wrong is None else 1 - float(self.wrong.float().mean())

    def beats(self, other: _Trial) -> bool:
        least = _LEAST_VARIETY_GAIN if self.wrong is None else _LEAST_LOSS_GAIN
        return math.isinf(other.loss) or _exceeds(other.losses - self.losses, _CLEARLY, least)


@dataclass(frozen=True, eq=False)
class Fitting:
    task: str
    clean: CleanSet
    names: Names

    def recipe(self, feeds: Sequence[Feed], is_stated: bool) -> list[Feed]:
        """The recipe to use, then the one that ties with it, if any.

        The first of `feeds` is the stated or the plainest one. It is left behind only on real evidence.
        """
        if self.task == Embedding.name and not is_stated:
            return [self._uncollapsed(feeds)]
        if len(feeds) == 1 or not (contest := self._contest(feeds, is_stated)):
            return [feeds[0]]
        if _is_decisive(*contest):
            return [contest[0].feed]
        return [feeds[0]] if is_stated else [feeds[0], contest[0].feed]

    def size(self, feeds: Sequence[Feed]) -> Feed:
        """Among one recipe at several sizes, the first unless the labels clearly favour another."""
        contest = self._contest(feeds, False)
        return contest[0].feed if contest and contest[0].accuracy >= contest[1].accuracy else feeds[0]

    def _uncollapsed(self, feeds: Sequence[Feed]) -> Feed:
        """An encoder that wants bytes sees every scaled image as black. No lesser mistake shows in its outputs."""
        inputs = self.clean.part(torch.arange(len(self.clean.samples))[:_FIRST_ROUND]).inputs
        spreads = (Embedding(feed.model.reference(inputs)).spread for feed in feeds)
        if (first := next(spreads)) >= _COLLAPSED:
            return feeds[0]
        least = max(_LIVELIER * first, _COLLAPSED)
        return next((feed for feed, spread in zip(feeds[1:], spreads, strict=True) if spread >= least), feeds[0])

    def _contest(self, feeds: Sequence[Feed], is_stated: bool) -> tuple[_Trial, _Trial] | None:
        """The earliest feed that none clearly beats, and the first, if those differ."""
        # The small first round must still hold enough samples of each label to read a map from.
        few = set(list(dict.fromkeys(self.clean.labels or ()))[: _FIRST_ROUND // 3])
        order = torch.tensor([sample.label not in few for sample in self.clean.samples]).argsort(stable=True)
        part = self.clean.part(order[:_FIRST_ROUND])
        first = self._try(feeds[0], part)
        if first.wrong is None and self.task != SingleLabel.name and math.isfinite(first.loss):
            return None  # with neither labels nor classes, nothing tells two recipes apart
        # If the model's files stated a recipe and it works, its only rival is its other channel order.
        others = [self._try(feed, part) for feed in feeds[1 : 2 if is_stated and first.accuracy >= _WORKS else None]]
        leader = min(others, key=lambda trial: trial.loss)
        close = [trial.feed for trial in others if trial.loss < first.loss and not leader.beats(trial)]
        close = list(dict.fromkeys([*close[:_FINALISTS], leader.feed])) if close else []
        if not close:
            return None
        part = self.clean.part(torch.arange(min(len(order), _LAST_ROUND)))
        finalists = [self._try(feed, part) for feed in (first.feed, *close)]
        best = min(finalists, key=lambda trial: trial.loss)
        winner = next(trial for trial in finalists if trial is best or not best.beats(trial))
        return None if winner is finalists[0] else (winner, finalists[0])

    def _try(self, feed: Feed, part: CleanSet) -> _Trial:
        inputs = part.inputs if feed.modality.takes == part.takes else part.encoded_for(feed.modality).inputs
        outputs = feed.model.reference(inputs)
        task = TASKS[self.task](outputs)
        truth, answers = read_truth(task, part, outputs, self.names), task.answers(outputs.nan_to_num())
        if truth and len(truth.label_map.outputs) > 1:
            # A wrong recipe can win by mere timidity, so each gets the temperature that suits it.
            losses = torch.stack([truth.loss(outputs / task.unit * lead) for lead in _TYPICAL_LEADS])
            best = losses[losses.mean(1).nan_to_num(math.inf).argsort()[0]].clamp(max=10)
            return _Trial(feed, best, ~task.agree(answers, truth.answers), len(truth.label_map.outputs))
        # A model that suits its input gives varied answers, and keeps them when the input moves a little.
        moved = task.answers(feed.model.reference(feed.modality.views(inputs, 2)[-1]).nan_to_num())
        steady = task.class_of(answers)[task.agree(answers, moved)]
        variety = torch.special.entr(torch.bincount(steady) / len(steady)).sum() * len(steady) / len(answers)
        return _Trial(feed, 0 * outputs.sum(1) - variety, None, math.exp(variety))


def _is_decisive(winner: _Trial, first: _Trial) -> bool:
    is_broad = winner.classes >= min(winner.feed.model.width / 2, _BROAD)
    if winner.wrong is None or first.wrong is None:
        return math.isinf(first.loss) or (is_broad and winner.classes >= max(2 * first.classes, 3))
    ours, theirs = winner.feed.modality.encoding, first.feed.modality.encoding
    contrast = abs(math.log(ours.std[0] / theirs.std[0]))
    if is_broad and (ours.scale, ours.bgr) == (theirs.scale, theirs.bgr) and contrast < _NEAR:
        return winner.accuracy >= first.accuracy - 0.02
    # A wrong recipe can mend some errors by drowning what causes them, so a large step must mend nearly all.
    left = _ERRORS_LEFT if first.accuracy >= _WORKS else 2 * _ERRORS_LEFT
    mends = int(winner.wrong.sum()) <= left * int(first.wrong.sum()) or first.accuracy < winner.accuracy / 2
    return mends and _exceeds(first.wrong.float() - winner.wrong.float(), _SURELY)


def _exceeds(gains: Tensor, standard_errors: float, least: float = 0.0) -> bool:
    return float(gains.mean()) > max(standard_errors * float(gains.std()) / math.sqrt(len(gains)), least)
