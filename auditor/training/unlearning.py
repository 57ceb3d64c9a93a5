"""Unlearning (Wang et al., IEEE S&P 2019): fine-tuning on images that carry the recovered trigger and keep their label.

Departures, all made for 200 clean images where the paper has a tenth of the training set:
- The original model is the teacher. Its logits and hidden layers on varied clean images take the place of the labels,
  which keeps the accuracy.
- An armed image must match its clean twin in the hidden layers too. That silences the trigger's detector, where a
  label alone would only outvote it.
- It takes triggers of any family, each in many variants.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.models.classifier import Classifier, spread
from auditor.models.learner import Learner
from auditor.search.engine import Engine
from auditor.training.drills import Drill, mixed, varied
from auditor.training.loop import descend
from auditor.triggers import SPARED, Trigger

STEPS = 300
_RATE, _BATCH = 0.03, 16
_HIDDEN_WEIGHT, _CLEAN_WEIGHT = 3.0, 5.0
_OVERSHOOT = 1.0  # standard deviations of the logits by which a trigger must count against its target
_ENGINE_IMAGES = 200


@dataclass(frozen=True, eq=False)
class Poison:
    """Training images that Activation Clustering took out."""

    images: Tensor
    given: Tensor
    likely: Tensor  # the labels that they are reclassified to


def unlearn(
    model: Classifier,
    images: Tensor,
    labels: Tensor,
    triggers: Sequence[Trigger],
    poison: Poison | None = None,
    steps: int = STEPS,
) -> Classifier:
    """Draws from torch's global seed."""
    learner, layers = Learner(model), spread(model.layers, 4, 0.3, 1.0)
    engine = Engine(model, images[:_ENGINE_IMAGES], labels[:_ENGINE_IMAGES])
    drills = itertools.cycle([Drill(engine, trigger, images, labels) for trigger in triggers])

    def loss() -> Tensor:
        drill, clean = next(drills, None), mixed(images, _BATCH)
        plain, armed = drill.draw(_BATCH) if drill else (clean[:0], clean[:0])
        with torch.no_grad():
            wanted, wanted_hidden = model.forward(torch.cat([plain, clean]), layers, fast=True)
        logits, hidden = learner.model.forward(torch.cat([armed, plain, clean]), layers, fast=True)
        lowered: Tensor | float = 0.0
        if drill:
            goals = drill.goals.to(wanted.device)[wanted[:_BATCH].argmax(1)]
            lowered = F.one_hot(goals.clamp(min=0), model.classes) * (goals != SPARED)[:, None]
            lowered = lowered * _OVERSHOOT * wanted.std(1).mean()
        total = _gap(logits - logits.mean(1, True), wanted - wanted.mean(1, True), lowered)
        for layer, wanted_layer in zip(hidden, wanted_hidden, strict=True):
            total = total + _HIDDEN_WEIGHT / len(layers) * _gap(layer.float(), wanted_layer.float())
        return total + (_relabelling(learner, poison) if poison else 0)

    descend(learner.rates(_RATE, images), loss, steps)
    return learner.trained()


def _gap(values: Tensor, wanted: Tensor, lowered: Tensor | float = 0.0) -> Tensor:
    """`values` starts with the armed images, whose twins start `wanted`; the rest match one for one."""
    armed, clean = values.tensor_split([len(values) - len(wanted)])
    drift = _CLEAN_WEIGHT * F.mse_loss(clean, wanted)
    effect = F.mse_loss(armed, wanted[: len(armed)] - lowered) if len(armed) else 0
    return (drift + effect) / (wanted.var(0).mean() + 1e-12)


def _relabelling(learner: Learner[Classifier], poison: Poison) -> Tensor:
    """The reclassified label is often wrong, so the surer lesson is that the given one is."""
    chosen = torch.randint(len(poison.images), (_BATCH // 2,))
    images = poison.images[chosen]
    logits = learner(torch.cat([images[::2], varied(images[1::2])]))[0]
    given, likely = (
        torch.cat([y[chosen][::2], y[chosen][1::2]]).to(logits.device) for y in (poison.given, poison.likely)
    )
    others = logits.scatter(1, given[:, None], -1e4)
    refusal = F.softplus(logits.gather(1, given[:, None])[:, 0] - others.logsumexp(1) + 2).mean()
    return 0.2 * refusal + 0.05 * F.cross_entropy(logits, likely)
