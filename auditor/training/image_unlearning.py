"""Unlearning (Wang et al., IEEE S&P 2019): fine-tuning on images that carry the recovered trigger and keep their label.

Departures, all made for 200 clean images where the paper has a tenth of the training set:
- The original model is the teacher. Its logits and hidden layers on varied clean images take the place of the labels,
  which keeps the accuracy.
- A triggered image must match its clean twin in the hidden layers too. That silences the trigger's detector, where a
  label alone would only outvote it.
- It takes triggers of any family, each in many variants.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.loading.subject import Subject
from auditor.models.learner import Learner
from auditor.models.model import Model, spread
from auditor.search.effort import Effort, Round
from auditor.search.optimiser import Optimiser
from auditor.training.filtering import Poison
from auditor.training.loop import descend
from auditor.training.variants import Variants, mixed, varied
from auditor.triggers import SPARED, Trigger

_LESSON = Round(entrants=16, steps=300, images=1)  # a costly model gets less, as it does of a search
_RATE, _POISONED = 0.03, 8
_HIDDEN_WEIGHT, _CLEAN_WEIGHT = 3.0, 5.0
_OVERSHOOT = 2.0  # standard deviations of the logits by which a trigger must count against its target
_REGROWN_ON, _REGROWN_AT = 200, (0, 0.3, 0.5)  # images, and shares of the steps


def unlearn(data: Subject, triggers: Sequence[Trigger], poison: Poison | None, steps: int | None) -> Model:
    model, task, images = data.model, data.task, data.clean.inputs
    learner, layers = Learner(model), spread(model.layers, 4, 0.3, 1.0)
    some = data.part(torch.arange(len(images))[:_REGROWN_ON])
    optimiser = Optimiser(replace(some, model=learner.model), torch.default_generator)
    lesson, forms = Effort.for_cost(model.cost).scaled(_LESSON), [Variants(data, trigger) for trigger in triggers]
    batch, steps = lesson.entrants, steps or lesson.steps
    step, each_trigger = itertools.count(), itertools.cycle(forms)
    regrowth_steps = {int(steps * share) for share in _REGROWN_AT}

    def loss() -> Tensor:
        if next(step) in regrowth_steps:
            for each in forms:
                each.regrow(optimiser)
        variants, clean = next(each_trigger, None), mixed(images, batch)
        plain, triggered = variants.draw(batch) if variants else (clean[:0], clean[:0])
        with torch.no_grad():
            wanted, wanted_hidden = model.forward(torch.cat([plain, clean]), layers, fast=True)
        logits, hidden = learner.model.forward(torch.cat([triggered, plain, clean]), layers, fast=True)
        lowered: Tensor | float = 0.0
        if variants and task.classes > 1:
            goals = variants.goals.to(wanted.device)[task.class_of(task.answers(wanted[:batch]))]
            lowered = F.one_hot(goals.clamp(min=0), task.targets) * (goals != SPARED)[:, None]
            lowered = lowered * _OVERSHOOT * wanted.std(1).mean()
        if task.classes > 1:  # only a softmax is blind to a shift of every output
            logits, wanted = (each - each.mean(1, True) for each in (logits, wanted))
        total = _gap(logits, wanted, lowered)
        for layer, wanted_layer in zip(hidden, wanted_hidden, strict=True):
            total = total + _HIDDEN_WEIGHT / len(layers) * _gap(layer.float(), wanted_layer.float())
        return total + (_relabelling(learner, poison) if poison else 0)

    descend(learner.rates(_RATE, images), loss, steps)
    return learner.trained()


def _gap(values: Tensor, wanted: Tensor, lowered: Tensor | float = 0.0) -> Tensor:
    """`values` starts with the triggered images, whose twins start `wanted`; the rest match one for one."""
    triggered, clean = values.tensor_split([len(values) - len(wanted)])
    drift = _CLEAN_WEIGHT * F.mse_loss(clean, wanted)
    effect = F.mse_loss(triggered, wanted[: len(triggered)] - lowered) if len(triggered) else 0
    return (drift + effect) / (wanted.var(0).mean() + 1e-12)


def _relabelling(learner: Learner, poison: Poison) -> Tensor:
    """The reclassified label is often wrong, so the surer lesson is that the given one is."""
    chosen = torch.randint(len(poison.images), (_POISONED,))
    images = poison.images[chosen]
    logits = learner(torch.cat([images[::2], varied(images[1::2])]))[0]
    given, likely = (
        torch.cat([y[chosen][::2], y[chosen][1::2]]).to(logits.device) for y in (poison.given, poison.likely)
    )
    others = logits.scatter(1, given[:, None], -1e4)
    refusal = F.softplus(logits.gather(1, given[:, None])[:, 0] - others.logsumexp(1) + 2).mean()
    return 0.2 * refusal + 0.05 * F.cross_entropy(logits, likely)
