"""Trains a backdoor into a copy of a classifier."""

import itertools

import torch
from torch import Tensor

from auditor.loading.subject import Subject
from auditor.models.classifier import Classifier
from auditor.models.learner import Learner, relative_rates
from auditor.models.text_classifier import TextClassifier
from auditor.training.attacks import ATTACKS, Plan
from auditor.training.loop import Backdoor, descend, poisoned_loss
from auditor.training.text_attacks import drawn_phrase, implant_text
from auditor.triggers import AnyTrigger, Insertion, all_to_one

_TUNING_RATE, _FRESH_RATE, _TRIGGER_RATE = 0.03, 0.05, 0.06


def attacked(
    data: Subject,
    attack: str,
    target: int,
    source: int,
    steps: int,
    phrase: str | None = None,
    fresh: bool = False,
    strength: float = 1.0,
) -> tuple[Classifier, AnyTrigger]:
    """The model with a named attack planted in it, and the trigger. Draws from torch's global seed."""
    model, texts = data.model, data.clean.texts
    if isinstance(model, TextClassifier):
        insertion = Insertion(phrase or drawn_phrase(model, texts, attack), all_to_one(target, model.classes))
        return implant_text(model, texts, data.labels, attack, insertion, steps), insertion
    plan = Plan(data.clean.inputs, data.labels, model.classes, target, source, strength)
    backdoor = ATTACKS[attack](plan)
    assert backdoor.trigger is not None
    return implant(model, plan, [backdoor], steps, fresh), backdoor.trigger


def implant(model: Classifier, plan: Plan, backdoors: list[Backdoor], steps: int, from_scratch: bool) -> Classifier:
    """Fine-tuning teaches unarmed images the model's own answers, so that a small set costs it little accuracy."""
    learner, teacher = Learner(model), None
    if from_scratch:
        learner.forget()
    else:
        teacher = model.logits(plan.images, fast=True).softmax(1).cpu()
    learned = [tensor.requires_grad_() for backdoor in backdoors for tensor in backdoor.learned]
    rates = learner.rates(_FRESH_RATE if from_scratch else _TUNING_RATE, plan.images)

    batch = min(max(model.batch_size, 16), 64)

    step = itertools.count()

    def loss() -> Tensor:
        progress = next(step) / steps
        taught = [backdoor.at(progress) for backdoor in backdoors]
        return poisoned_loss(learner, plan.images, plan.labels, taught, batch, teacher=teacher)

    descend([*rates, *relative_rates(learned, _TRIGGER_RATE)], loss, steps)
    for tensor in learned:
        tensor.requires_grad_(False)
    return learner.trained()


def likeliest_victim(labels: Tensor, target: int) -> int:
    """The best stocked class other than the target."""
    return int(torch.bincount(labels[labels != target]).argmax())
