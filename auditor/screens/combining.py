"""Joins an input's signals into the one score that decides."""

import torch
from torch import Tensor

from auditor.screens.signals import Signals
from auditor.screens.surprise import Surprise

LEAST_COMPARABLE = 16  # clean samples of well-stocked classes that it takes to scale the signals of such classes
_DISTANCE_WEIGHT = 1.4  # alone it finds far more than any other signal
_LOST_WEIGHT = 1.5
_THIN_SHARE = 0.25


def well_stocked(labels: Tensor, classes: int) -> Tensor:
    """For each class, whether an input can be fairly compared with its clean samples.

    A lone sample has no classmate to be scored against, and a class far below the others has far larger distances.
    """
    counts = labels.bincount(minlength=classes)
    return counts >= max(2, _THIN_SHARE * float(counts[counts > 0].median()))


class Combination:
    """An input of a thin class is judged by its distance from any clean sample, on the scale of a clean sample's
    distance from the other classes. A new input has the samples of its own class to be near as well.
    """

    def __init__(self, clean: Signals, stocked: Tensor) -> None:
        self._leads = clean.lead.sort().values
        confidence, usable = self.confidence(clean), stocked[clean.predicted] & clean.known
        self._stocked = stocked & (usable.sum() >= LEAST_COMPARABLE)
        self._tell, self._lost = Surprise(clean.tell, confidence), Surprise(clean.lost, confidence)
        self._strange = Surprise(clean.to_others, confidence)
        self._by_class = (
            [Surprise(values[usable], confidence[usable]) for values in _by_class(clean)] if self._stocked.any() else []
        )

    def confidence(self, signals: Signals) -> Tensor:
        """The share of clean samples of which the model is less sure."""
        return torch.searchsorted(self._leads, signals.lead.contiguous()) / len(self._leads)

    def __call__(self, signals: Signals) -> Tensor:
        scores = self.as_strangers(signals, torch.minimum(signals.to_class, signals.to_others))
        if not self._by_class:
            return scores
        confidence = self.confidence(signals)
        distance, *others = (each(v, confidence) for each, v in zip(self._by_class, _by_class(signals), strict=True))
        compared = self._joined(signals, _DISTANCE_WEIGHT * distance, *others)
        return compared.where(self._stocked[signals.predicted] & signals.known, scores)

    def as_strangers(self, signals: Signals, distances: Tensor) -> Tensor:
        return self._joined(signals, _DISTANCE_WEIGHT * self._strange(distances, self.confidence(signals)))

    def _joined(self, signals: Signals, *surprises: Tensor) -> Tensor:
        confidence = self.confidence(signals)
        shared = self._tell(signals.tell, confidence), _LOST_WEIGHT * self._lost(signals.lost, confidence)
        return (torch.stack([*shared, *surprises]).norm(dim=0) + confidence).nan_to_num(1e6, 1e6)


def _by_class(signals: Signals) -> tuple[Tensor, ...]:
    return signals.to_class, signals.dissent, signals.ranks.log1p(), signals.far_ranks.log1p()
