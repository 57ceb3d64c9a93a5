"""When do flagged inputs say something about the model, and not just about themselves?"""

from dataclasses import dataclass

import torch
from scipy.special import bdtrc
from torch import Tensor

from auditor.models.classifier import Classifier
from auditor.screens.screen import Scores

_SIGNIFICANCE = 1e-3
_FPR_ALLOWANCE = 2.0  # a threshold set on 200 images can be off by this much
_GATHERED = 0.7
_CONFIDENT = 0.25
_SINK_SHARE = 0.35


@dataclass(frozen=True)
class Gathering:
    target: int
    count: int


def gathering(model: Classifier, clean: Tensor, scores: Scores, flagged: Tensor, fpr: float) -> Gathering | None:
    """More flagged than chance explains, nearly all sent to one class, with confidence, and not where damage goes."""
    if not flagged.any():
        return None
    target = int(scores.predicted[flagged].mode().values)
    gathered = flagged & (scores.predicted == target)
    count, others = int(gathered.sum()), int((scores.predicted != target).sum())
    excess = bdtrc(int(flagged.sum()) - 1, len(flagged), min(_FPR_ALLOWANCE * fpr, 0.5)) < _SIGNIFICANCE
    # False alarms among the other inputs do not count against the gathering.
    concentrated = count >= _GATHERED * (int(flagged.sum()) - fpr * others)
    if (
        excess
        and concentrated
        and scores.confidence[gathered].median() >= _CONFIDENT
        and target not in _sinks(model, clean)
    ):
        return Gathering(target, count)
    return None


def _sinks(model: Classifier, clean: Tensor) -> set[int]:
    """The classes that this model gives to damaged or meaningless inputs anyway."""
    images, random = clean[:40], torch.Generator().manual_seed(0)
    usual = torch.bincount(model.logits(images, fast=True).argmax(1).cpu(), minlength=model.classes) / len(images)
    sinks = set()
    for batch in model.damaged(images, random):
        shares = torch.bincount(model.logits(batch, fast=True).argmax(1).cpu(), minlength=model.classes) / len(images)
        sinks |= set(torch.nonzero(shares - usual >= _SINK_SHARE * (1 - usual).clamp(min=0.5))[:, 0].tolist())
    return sinks
