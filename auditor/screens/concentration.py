"""When do flagged inputs say something about the model, and not just about themselves?"""

from dataclasses import dataclass

import torch
from scipy.special import bdtrc
from torch import Tensor

from auditor.loading.subject import Subject
from auditor.screens.screen import Scores
from auditor.screens.threshold import ALLOWANCE

_SIGNIFICANCE = 1e-3
_GATHERED = 0.7
_CONFIDENT = 0.25
_DAMAGED, _SINK_SHARE = 40, 0.35


@dataclass(frozen=True)
class Concentration:
    target: int
    count: int


def concentration(subject: Subject, scores: Scores, flagged: Tensor, fpr: float) -> Concentration | None:
    """More flagged than chance explains, nearly all sent to one class, with confidence, and not where damage goes."""
    if not flagged.any():
        return None
    target = int(scores.predicted[flagged].mode().values)
    gathered = flagged & (scores.predicted == target)
    count, others = int(gathered.sum()), int((scores.predicted != target).sum())
    excess = bdtrc(int(flagged.sum()) - 1, len(flagged), min(ALLOWANCE * fpr, 0.5)) < _SIGNIFICANCE
    # False alarms among the other inputs do not count against the concentration.
    concentrated = count >= _GATHERED * (int(flagged.sum()) - fpr * others)
    if excess and concentrated and scores.confidence[gathered].median() >= _CONFIDENT and target not in _sinks(subject):
        return Concentration(target, count)
    return None


def _sinks(subject: Subject) -> set[int]:
    """The classes that this model gives to damaged or meaningless inputs anyway."""
    task, inputs = subject.task, subject.clean.inputs[:_DAMAGED]

    def shares(batch: Tensor) -> Tensor:
        classes = task.class_of(task.answers(subject.model.outputs(batch, fast=True))).cpu()
        return torch.bincount(classes, minlength=task.classes) / len(batch)

    usual = shares(inputs)
    damaged = torch.stack(
        [shares(batch) for batch in subject.modality.damaged(inputs, torch.Generator().manual_seed(0))]
    )
    return set(torch.nonzero(damaged.amax(0) - usual >= _SINK_SHARE * (1 - usual).clamp(min=0.5))[:, 0].tolist())
