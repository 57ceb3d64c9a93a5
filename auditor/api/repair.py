"""Removes a backdoor, and checks the result: the Python API behind `bdaudit repair`."""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from auditor.api.scan import chosen_checks, judge
from auditor.attacks.replay import Replay
from auditor.checks import CONTEXTS
from auditor.checks.context import Context
from auditor.core.errors import Inconclusive, InputError
from auditor.core.rates import Rate
from auditor.data.splits import halves
from auditor.evaluation.replay import replay_set, replay_trigger, require_fit
from auditor.evaluation.supplied import Supplied, TriggerSource
from auditor.loading.preparation import ModelOptions, load_subject
from auditor.loading.subject import Subject
from auditor.models.classifier import Classifier
from auditor.models.opening import ModelSource
from auditor.models.saving import require_savable, save_model, saved_identity
from auditor.models.text_classifier import TextClassifier
from auditor.screens.screen import DEFAULT_FPR
from auditor.search.run import Progress
from auditor.training.attacks import Plan
from auditor.training.filtering import filtered
from auditor.training.outcome import Repair, Row, faults
from auditor.training.planting import implant
from auditor.training.unlearning import STEPS, Poison, unlearn
from auditor.training.words import STEPS as WORD_STEPS
from auditor.training.words import unlearn_words
from auditor.triggers import SPARED, AnyTrigger, Insertion, Trigger

_RETRAINING_STEPS = 3000
_UNLABELLED_ALLOWANCE = 4  # with no labels every changed answer counts as lost, though most were close calls


def repair(
    model: ModelSource,
    clean: Any,
    output: str | os.PathLike[str],
    *,
    trigger: TriggerSource | None = None,
    triggered: Any = None,
    target: int | str | None = None,
    at: tuple[int, int] | None = None,
    opacity: float | None = None,
    phrase: str | None = None,
    train: Any = None,
    from_scratch: bool = False,
    max_loss: float = 3.0,
    steps: int | None = None,
    preset: str = "standard",
    progress: Progress = lambda message: None,
    **options: Any,
) -> Repair:
    """Write a repaired copy of `model` to `output`. It is written even if the repair has `faults`."""
    started, settings, path = time.monotonic(), ModelOptions(**options), Path(output)
    supplied, checks = Supplied(trigger, triggered, target, at, opacity, phrase), chosen_checks(None, preset)
    if from_scratch and train is None:
        raise InputError("--from-scratch needs --train")
    subject = load_subject(model, clean, settings)
    if train is not None and subject.model.medium == "text":
        raise InputError("--train is for image models; a text model is repaired from its clean set alone")
    training, measured = (None if source is None else subject.open(source) for source in (train, triggered))
    if subject.unfit:
        raise Inconclusive(subject.unfit)
    require_savable(subject.model.network, path)
    context = CONTEXTS[subject.model.medium](subject, preset, checks, None, DEFAULT_FPR, settings.seed, progress)
    if given := supplied.load(subject):
        require_fit(subject, given)
    named, triggers = ({"the trigger that you gave": given}, [given]) if given else _recovered(context, started)
    held, kept = held_out(subject.labels, settings.seed)
    trusted, origin = subject.part(kept), "trigger_file" if given else "recovered"

    def replays(whole: Subject) -> dict[str, Replay]:
        tested, found = whole.part(held), {}
        if measured is not None and target is not None:
            found["your triggered set"] = replay_set(tested, measured, subject.target_of(target))
        for name, each in named.items():
            # A trigger for one thin class may have no victim among the held-out images.
            if any(each.goals[n] != SPARED for n in tested.labels):
                found[name] = replay_trigger(tested, each, torch.arange(len(held)), origin)[0]
        return found or {"no trigger": Replay(tested.accuracy, Rate(0, 0), Rate(0, 0), "recovered", None)}

    before, poison, removed = replays(subject), None, None
    if training is not None:
        progress("filtering the training set by Activation Clustering")
        trusted, poison, removed = filtered(trusted, _without(subject.on_set(training), subject.part(held)))
    if not (triggers or poison or from_scratch):
        nothing = " and no poison in --train" * (training is not None)
        raise InputError(f"nothing to repair: the scan found no trigger{nothing}. Give one with --trigger")
    progress("retraining" if from_scratch else "unlearning")
    with torch.random.fork_rng():
        torch.manual_seed(settings.seed)
        mended = _mend(trusted, triggers, poison, from_scratch, steps)
    save_model(mended.network, path, settings.trust_code)
    mended.network.identity = saved_identity(mended.network, path)
    whole = subject.part(torch.arange(len(subject.labels)), mended)
    rows = [Row(name, before[name], after) for name, after in replays(whole).items()]
    # Another seed, so that the search does not retrace the steps that the repair was trained against.
    rescan = judge(replace(context, subject=whole, seed=settings.seed + 1), started)
    right = ((each.predicted == subject.labels)[held] for each in (subject, whole))
    allowed = max_loss if subject.label_map else _UNLABELLED_ALLOWANCE * max_loss
    found = tuple(faults(rows, rescan, next(right), next(right), allowed))
    return Repair(tuple(rows), rescan, found, None if removed is None else tuple(removed))


def held_out(labels: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """A quarter to measure on, which the search did not see either, and the rest to train on."""
    seen, unseen = halves(labels, seed)
    held, spare = unseen.tensor_split(2)
    return held, torch.cat([seen, spare])


def _recovered(context: Context, started: float) -> tuple[dict[str, AnyTrigger], list[AnyTrigger]]:
    """Each finding's trigger by name, and every trigger that is worth unlearning."""
    findings = judge(replace(context, checks=("graph",)), started).findings
    if findings:
        raise InputError("this backdoor is wired into the graph, which no training removes: get another model")
    named = {f"the recovered {f.kind} trigger ({f.id})": f.trigger for f in context.recovered if f.trigger}
    return named, context.confirming()


def _without(training: Subject, held: Subject) -> Subject:
    """The clean set may have been drawn from the training set."""
    measured = {pixels.numpy().tobytes() for pixels in held.clean.stored}
    return training.part(
        torch.tensor([n for n, p in enumerate(training.clean.stored) if p.numpy().tobytes() not in measured])
    )


def _mend(
    data: Subject, triggers: list[AnyTrigger], poison: Poison | None, fresh: bool, steps: int | None
) -> Classifier:
    images, labels = data.clean.inputs, data.labels
    if isinstance(data.model, TextClassifier):
        insertions = [trigger for trigger in triggers if isinstance(trigger, Insertion)]
        return unlearn_words(data.model, data.clean.texts, insertions, steps or WORD_STEPS)
    if not fresh:
        return unlearn(
            data.model, images, labels, [t for t in triggers if isinstance(t, Trigger)], poison, steps or STEPS
        )
    plan = Plan(images, labels, data.model.classes, target=0, source=0)
    return implant(data.model, plan, [], steps or _RETRAINING_STEPS, from_scratch=True)
