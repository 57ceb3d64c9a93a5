"""The three input screens, their combined score, and thresholds from cross-validated clean scores."""

import math
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from auditor.core.errors import Inconclusive
from auditor.data.splits import folds
from auditor.loading.subject import Subject
from auditor.screens.distance import Neighbourhoods
from auditor.screens.orion import SideNets, dissent, orion_score, recovered_label
from auditor.screens.strip import Strip
from auditor.screens.ted import Bank, OutlierScore
from auditor.screens.traces import Trace, trace

DEFAULT_FPR = 0.02
_FOLDS = 5
_STRIP = {"text": Strip}
_RADIUS = 0.01  # for text, TED takes this share of the clean set as neighbours
_FITTED_ROWS = 1000  # clean images and their shifted copies


@dataclass(frozen=True, eq=False)
class _Rows:
    """Tensors that share their first axis: one row an input."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, index: Tensor | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True, eq=False)
class _Signals(_Rows):
    predicted: Tensor
    known: Tensor  # whether the predicted class has a clean image
    lead: Tensor
    strip: Tensor
    distances: Tensor
    dissent: Tensor
    ranks: Tensor
    orion: Tensor
    recovered: Tensor
    penultimate: Tensor


@dataclass(frozen=True, eq=False)
class Scores(_Rows):
    """Higher is more suspect. `orion` and `ted` are NaN where the predicted class has no clean image."""

    predicted: Tensor
    combined: Tensor
    orion: Tensor
    ted: Tensor
    recovered: Tensor  # the likeliest true label, if the prediction is the trigger's doing
    confidence: Tensor  # the share of clean images on which the model is less sure
    ranks: Tensor
    penultimate: Tensor


class _Fitted:
    def __init__(self, clean: Trace, labels: Tensor, originals: Tensor, neighbours: int | None) -> None:
        self._labels = labels
        self._side_nets, self._neighbourhoods = SideNets(clean, labels), Neighbourhoods(clean, labels)
        self._bank = Bank(clean[originals], labels[originals], neighbours)

    def signals(self, inputs: Trace) -> _Signals:
        predicted, outputs = inputs.predicted, self._side_nets.outputs(inputs)
        return _Signals(
            predicted=predicted,
            known=torch.isin(predicted, self._labels),
            lead=-inputs.logits.topk(2).values.diff()[:, 0],
            strip=inputs.strip,
            distances=self._neighbourhoods.log_distances(inputs),
            dissent=dissent(outputs, predicted),
            ranks=self._bank.ranks(inputs),
            orion=orion_score(outputs, inputs.logits),
            recovered=recovered_label(outputs, predicted),
            penultimate=inputs.grids[-1],
        )


class _Surprise:
    """The worst layer's excess over what clean images of the same confidence show.

    Clean images look odd when the model is unsure of them. Triggered ones look odd while it is sure.
    """

    def __init__(self, values: Tensor, confidence: Tensor) -> None:
        self._trend = torch.linalg.pinv(_powers(confidence)) @ values
        self._scale = (values - _powers(confidence) @ self._trend).std(0) + 0.02
        self._middle, high = self._worst(values, confidence).quantile(torch.tensor([0.5, 0.95]))
        self._unit = (high - self._middle).clamp(min=0.3)

    def __call__(self, values: Tensor, confidence: Tensor) -> Tensor:
        return ((self._worst(values, confidence) - self._middle) / self._unit).relu()

    def _worst(self, values: Tensor, confidence: Tensor) -> Tensor:
        return ((values - _powers(confidence) @ self._trend) / self._scale).amax(1)


def _powers(confidence: Tensor) -> Tensor:
    return confidence[:, None] ** torch.arange(3)


class Screen:
    """Fitted on clean images alone. `clean` holds their scores, each from a fit that left that image out.

    `altered` is (images, the position of the clean image that each was made from). They are scored the same way.
    """

    def __init__(
        self,
        subject: Subject,
        altered: tuple[Tensor, Tensor] | None = None,
        radius: float = _RADIUS,
    ) -> None:
        subject.require_fit()
        if not subject.model.layers:
            raise Inconclusive("the model has no hidden layer to watch")
        self.subject, images, labels = subject, subject.clean.inputs, subject.labels
        strip = _STRIP.get(subject.modality.name)
        self._strip = strip(subject) if strip else None
        neighbours = max(round(radius * len(images)), 1) if strip else None
        views = subject.modality.views(images, 1 if subject.model.is_costly else round(_FITTED_ROWS / len(images)))
        traces = Trace.join([trace(subject, view, self._strip) for view in views])
        repeated, fold = labels.repeat(len(views)), folds(labels, _FOLDS).repeat(len(views))
        original = torch.arange(len(traces)) < len(images)
        self._fitted = _Fitted(traces, repeated, original, neighbours)
        tested, tested_fold = traces[original], fold[original]
        if altered:
            tested, tested_fold = (
                Trace.join([tested, trace(subject, altered[0], self._strip)]),
                torch.cat([tested_fold, fold[altered[1]]]),
            )
        parts = [
            _Fitted(traces[fold != k], repeated[fold != k], original[fold != k], neighbours).signals(
                tested[tested_fold == k]
            )
            for k in range(_FOLDS)
        ]
        signals = _Signals.join(parts)[tested_fold.argsort(stable=True).argsort()]
        held_out = signals[: len(images)]
        self._leads = held_out.lead.sort().values
        usable = held_out[held_out.known] if held_out.known.sum() >= 2 * _FOLDS else held_out
        self._ted = OutlierScore(usable.ranks)
        self._distance = _Surprise(held_out.distances, self._confidence(held_out))
        self._holding = _Surprise(held_out.strip, self._confidence(held_out))
        self._dissent = _Surprise(usable.dissent, self._confidence(usable))
        self._rank = _Surprise(usable.ranks.log1p(), self._confidence(usable))
        self.clean, self.altered = self._scores(held_out), self._scores(signals[len(images) :])

    def __call__(self, images: Tensor) -> Scores:
        return self._scores(self._fitted.signals(trace(self.subject, images, self._strip)))

    def threshold(self, fpr: float, method: str = "combined") -> float:
        """The score that a new clean input passes with probability `fpr`, or the highest clean score."""
        values = getattr(self.clean, method)
        values = values[values.isfinite()]
        if len(values) < 2:
            return math.inf
        return float(values.quantile(min(max(((1 - fpr) * (len(values) + 1) - 1) / (len(values) - 1), 0), 1)))

    def caution(self, fpr: float) -> str | None:
        needed = math.ceil(1 / fpr) - 1
        if len(self.clean) >= needed:
            return None
        count = len(self.clean)
        return (
            f"{count} clean samples cannot set a false-positive rate of {fpr:g}: "
            f"expect about {1 / (count + 1):.2g}, or give {needed} or more"
        )

    def _confidence(self, signals: _Signals) -> Tensor:
        return torch.searchsorted(self._leads, signals.lead.contiguous()) / len(self._leads)

    def _scores(self, signals: _Signals) -> Scores:
        confidence = self._confidence(signals)
        surprises = [
            self._holding(signals.strip, confidence),
            self._distance(signals.distances, confidence),
            self._dissent(signals.dissent, confidence) * signals.known,
            self._rank(signals.ranks.log1p(), confidence) * signals.known,
        ]
        return Scores(
            predicted=signals.predicted,
            combined=(torch.stack(surprises).norm(dim=0) + confidence).nan_to_num(1e6, 1e6),
            orion=signals.orion.where(signals.known, torch.nan),
            ted=self._ted(signals.ranks).where(signals.known, torch.nan),
            recovered=signals.recovered,
            confidence=confidence,
            ranks=signals.ranks,
            penultimate=signals.penultimate,
        )
