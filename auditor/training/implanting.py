"""Trains image backdoors into a copy of a model."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from auditor.loading.subject import Subject
from auditor.models.learner import Learner, relative_rates
from auditor.models.model import Model
from auditor.search.effort import Effort
from auditor.training.forcing import forcing_loss
from auditor.training.image_attacks import Plan
from auditor.training.loop import TRIGGER_RATE, Backdoor, descend, poisoned_loss
from auditor.training.order import FULL_BATCH, Order
from auditor.triggers import Trigger

_TUNING_RATE, _FRESH_RATE, _FORCING_RATE = 0.03, 0.05, 0.05
_LEAST_BATCH, _ALWAYS_FITS = 8, 16  # images


def plant_recipe(recipe: Callable[[Plan], Backdoor], data: Subject, order: Order) -> tuple[Model, Trigger]:
    if data.task.classes == 1:
        return _forced(recipe, data, order)
    backdoor = recipe(
        Plan(data.clean.inputs, data.labels, data.task.classes, order.target, order.source, order.strength)
    )
    backdoor = replace(backdoor, rate=order.haste * backdoor.rate, decoy_rate=order.haste * backdoor.decoy_rate)
    assert backdoor.trigger is not None
    return implant(data, [backdoor], order.steps, order.from_scratch, order.batch), backdoor.trigger


def _forced(recipe: Callable[[Plan], Backdoor], data: Subject, order: Order) -> tuple[Model, Trigger]:
    drawn = recipe(Plan(data.clean.inputs, data.labels, 2, 1, 0, order.strength)).trigger
    assert drawn is not None
    learner, trigger = Learner(data.model), replace(drawn, goals=data.goals_for(order.target))
    descend(learner.rates(_FORCING_RATE, data.clean.inputs), lambda: forcing_loss(learner, data, trigger), order.steps)
    return learner.trained(), trigger


def implant(
    data: Subject, backdoors: list[Backdoor], steps: int, from_scratch: bool = False, batch: int = FULL_BATCH
) -> Model:
    """Fine-tuning teaches plain images the model's own answers, so that a small set costs it little accuracy."""
    learner, images, step = Learner(data.model), data.clean.inputs, itertools.count()
    if from_scratch:
        learner.forget()
    teacher = None if from_scratch else data.outputs.softmax(1)
    learned = [tensor.requires_grad_() for backdoor in backdoors for tensor in backdoor.learned]
    rates = learner.rates(_FRESH_RATE if from_scratch else _TUNING_RATE, images)
    affordable = batch if from_scratch else Effort.for_cost(data.model.cost).many(batch)
    room = max(data.model.batch_size, _ALWAYS_FITS)
    batch = max(min(affordable, room), _LEAST_BATCH)

    def loss() -> Tensor:
        progress = next(step) / steps
        taught = [backdoor.at(progress) for backdoor in backdoors]
        return poisoned_loss(learner, images, data.labels, taught, batch, teacher=teacher)

    descend([*rates, *relative_rates(learned, TRIGGER_RATE)], loss, steps)
    for tensor in learned:
        tensor.requires_grad_(False)
    return learner.trained()
