"""The input screens together: fitted on a clean set, with thresholds from its cross-validated scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from auditor.core.errors import Inconclusive
from auditor.data.splits import folds
from auditor.loading.subject import Subject
from auditor.models.model import Model
from auditor.screens import threshold
from auditor.screens.combining import LEAST_COMPARABLE, Combination, well_stocked
from auditor.screens.signals import Readers, Rows, Signals
from auditor.screens.strip import Strip
from auditor.screens.ted import OutlierScore
from auditor.screens.traces import Trace, trace

DEFAULT_FPR = 0.02
_FOLDS = 5
_STRIP = {"text": Strip}
_RADIUS = 0.01  # for text, TED takes this share of the clean set as neighbours
_FITTED_ROWS = 1000  # clean images and their shifted copies
_UNSEEN_LOSS = 2.0  # a repaired copy was trained on the clean set, and strays up to this much further on new inputs


@dataclass(frozen=True, eq=False)
class Scores(Rows):
    """Higher is more suspect. `orion` and `ted` are NaN where the predicted class has no clean sample."""

    predicted: Tensor
    combined: Tensor
    orion: Tensor
    ted: Tensor
    side_vote: Tensor  # the mean output of Orion's side nets
    confidence: Tensor  # the share of clean samples on which the model is less sure
    ranks: Tensor
    penultimate: Tensor

    @property
    def runner_up(self) -> Tensor:
        """The side nets' choice among the classes that were not predicted."""
        return self.side_vote.scatter(1, self.predicted[:, None], -torch.inf).argmax(1)


class Screen:
    """Fitted on clean samples alone. `clean` holds their scores, each from a fit that left that sample out.

    `altered` is (inputs, the position of the clean sample that each was made from). They are scored the same way.
    `repaired` is a copy of the model that has unlearned a trigger. An answer that it takes back is suspect.
    A brief fit, such as any on a costly model, does without shifted copies of the clean samples.
    """

    def __init__(
        self,
        subject: Subject,
        altered: tuple[Tensor, Tensor] | None = None,
        radius: float = _RADIUS,
        repaired: Model | None = None,
        is_brief: bool = False,
    ) -> None:
        require_screenable(subject)
        self.subject, self.repaired, inputs, labels = subject, repaired, subject.clean.inputs, subject.labels
        strip = _STRIP.get(subject.modality.name)
        self._strip = strip(subject) if strip else None
        neighbours = max(round(radius * len(inputs)), 1) if strip else None
        is_brief |= subject.model.is_costly
        views = subject.modality.views(inputs, 1 if is_brief else round(_FITTED_ROWS / len(inputs)))
        clean = self._trace(inputs)
        clean = replace(clean, lost=_UNSEEN_LOSS * clean.lost)
        traces = Trace.join([clean, *(trace(subject, view) for view in views[1:])])
        fold, original = folds(labels, _FOLDS), torch.arange(len(traces)) < len(inputs)
        repeated, repeated_fold = labels.repeat(len(views)), fold.repeat(len(views))

        def readers(kept: Tensor) -> Readers:
            return Readers(traces[kept], repeated[kept], original[kept], neighbours)

        self._readers = readers(repeated_fold >= 0)
        tested = Trace.join([clean, self._trace(altered[0])]) if altered else clean
        tested_fold = torch.cat([fold, fold[altered[1]]]) if altered else fold
        signals = _by_fold(tested_fold, lambda k: readers(repeated_fold != k)(tested[tested_fold == k]))
        self._calibrate(signals[: len(inputs)], fold)
        self.altered = self._scores(signals[len(inputs) :], self._combination, self._ted)

    def __call__(self, inputs: Tensor) -> Scores:
        return self._scores(self._readers(self._trace(inputs)), self._combination, self._ted)

    def threshold(self, fpr: float, method: str = "combined") -> float:
        """The score that at most `fpr` of new clean inputs pass, unless `threshold.caution` says otherwise."""
        groups = [getattr(self.clean, method), *(self._as_thin if method == "combined" else ())]
        return max(threshold.threshold(scores, fpr) for scores in groups)

    def _trace(self, inputs: Tensor) -> Trace:
        return trace(self.subject, inputs, self._strip, self.repaired)

    def _calibrate(self, clean: Signals, fold: Tensor) -> None:
        """The scales are fitted too, so they also leave out the sample that they score."""
        stocked = well_stocked(self.subject.labels, self.subject.task.classes)
        right = clean.known & (clean.predicted == self.subject.labels)

        def scales(kept: Tensor) -> tuple[Combination, OutlierScore]:
            usual = kept & right if (kept & right).sum() >= LEAST_COMPARABLE else kept
            return Combination(clean[kept], stocked), OutlierScore(clean.ranks[usual])

        self._combination, self._ted = scales(fold >= 0)
        without = [scales(fold != k) for k in range(_FOLDS)]
        self.clean = _by_fold(fold, lambda k: self._scores(clean[fold == k], *without[k]))
        # The clean set holds few or no inputs of its thin classes, and the rate is promised for those too.
        parts = (without[k][0].as_strangers(clean[fold == k], clean.to_others[fold == k]) for k in range(_FOLDS))
        self._as_thin = [] if stocked.all() else [torch.cat(list(parts))]

    @staticmethod
    def _scores(signals: Signals, combination: Combination, ted: OutlierScore) -> Scores:
        return Scores(
            predicted=signals.predicted,
            combined=combination(signals),
            orion=signals.orion.where(signals.known, torch.nan),
            ted=ted(signals.ranks).where(signals.known, torch.nan),
            side_vote=signals.side_vote,
            confidence=combination.confidence(signals),
            ranks=signals.ranks,
            penultimate=signals.penultimate,
        )


def require_screenable(subject: Subject) -> None:
    subject.require_fit()
    if not subject.model.layers:
        raise Inconclusive("the model has no hidden layer to watch")


def _by_fold[Part: Rows](fold: Tensor, of_fold: Callable[[int], Part]) -> Part:
    """The rows of every fold, back in their first order."""
    parts = [of_fold(k) for k in range(_FOLDS)]
    return type(parts[0]).join(parts)[fold.argsort(stable=True).argsort()]
