"""Removes a backdoor, and checks the result: the call behind `bdaudit repair`."""

import os
from pathlib import Path
from typing import Any, Unpack

import torch

from auditor.api.scan import audit, chosen_checks
from auditor.api.settings import KnownAndOptions, files_read, split
from auditor.core.errors import InputError
from auditor.core.pages import Repair, RepairRow
from auditor.core.rates import Rate, Rates, Replay
from auditor.data.splits import halves
from auditor.evaluation.replay import replay_trigger, victims_of
from auditor.evaluation.supplied import Supplied, open_supplied
from auditor.loading.load import load_subject
from auditor.loading.subject import Subject
from auditor.models.opening import ModelSource
from auditor.models.run import Progress, Run
from auditor.models.saving import require_savable, save_model, saved_identity
from auditor.stages.recovery import probes_of, recover
from auditor.training.faults import faults
from auditor.training.filtering import filtered
from auditor.training.implanting import implant
from auditor.training.planting import LONG_STEPS
from auditor.training.unlearning import unlearn
from auditor.triggers import BaseTrigger

_UNLABELLED_ALLOWANCE = 4  # with no labels every changed answer counts as lost, though most were close calls


def repair(
    model: ModelSource,
    clean: Any,
    output: str | os.PathLike[str],
    *,
    train: Any = None,
    from_scratch: bool = False,
    max_loss: float = 3.0,
    steps: int | None = None,
    preset: str = "standard",
    progress: Progress | None = None,
    **settings: Unpack[KnownAndOptions],
) -> Repair:
    """Write a repaired copy of `model` to `output`. It is written even if the repair has `faults`."""
    (known, options), checks, path = split(settings), chosen_checks(None, preset), Path(output)
    if from_scratch and train is None:
        raise InputError("--from-scratch needs --train")
    run = Run(options.get("seed", 0), progress=progress)
    subject = load_subject(model, clean, options, run)
    training, supplied = None if train is None else subject.modality.open(train), open_supplied(subject, known)
    subject.require_fit()
    if training is not None and subject.task.classes == 1:
        raise InputError("--train is filtered class by class, so a tagger or an encoder is repaired without it")
    require_savable(
        subject.model.network, path, files_read(model, options.get("base"), clean, train, *settings.values())
    )
    named: dict[str, BaseTrigger] = {}
    if supplied and supplied.trigger:
        triggers = [supplied.trigger]
    elif audit(subject, preset, ["graph"]).findings:
        raise InputError("this backdoor is wired into the graph, which no training removes: get another model")
    else:
        recovery = recover(subject, preset, probes_of(preset, checks))
        named = {f"the recovered {f.kind} trigger ({f.id})": f.trigger for f in recovery.findings}
        triggers = recovery.triggers
    held, kept = held_out(subject)
    trusted, poison, removed = subject.part(kept), None, None
    before = _replays(subject.part(held), supplied, named)
    if training is not None:
        run.say("filtering the training set by Activation Clustering")
        trusted, poison, removed = filtered(trusted, _without(subject.on_set(training), subject.part(held)))
    if not (triggers or poison or from_scratch):
        nothing = " and no poison in --train" * (training is not None)
        raise InputError(f"nothing to repair: the scan found no trigger{nothing}. Give one with --trigger")
    run.say("retraining" if from_scratch else "unlearning")
    with run.seeded():
        mended = (
            implant(trusted, [], steps or LONG_STEPS, True)
            if from_scratch
            else unlearn(trusted, triggers, poison, steps)
        )
    save_model(mended.network, path, options.get("trust_code", False))
    mended.network.identity = saved_identity(mended.network, path)
    whole = subject.under(mended)
    rows = [RepairRow(name, before[name], after) for name, after in _replays(whole.part(held), supplied, named).items()]
    run.seed += 1  # so that the search does not retrace the steps that the repair was trained against
    rescan = audit(whole, preset)
    was_right, is_right = (subject.task.agree(each.answers, subject.wanted)[held] for each in (subject, whole))
    allowed = max_loss * (1 if subject.label_map else _UNLABELLED_ALLOWANCE)
    return Repair(tuple(rows), rescan, tuple(faults(rows, rescan, was_right, is_right, allowed)), removed)


def held_out(subject: Subject) -> tuple[torch.Tensor, torch.Tensor]:
    """A quarter to measure on, which the search did not see either, and the rest to train on."""
    seen, unseen = halves(subject.labels, subject.model.run.seed)
    held, spare = unseen.tensor_split(2)
    return held, torch.cat([seen, spare])


def _replays(tested: Subject, supplied: Supplied | None, recovered: dict[str, BaseTrigger]) -> dict[str, Replay]:
    """A trigger for one thin class may have no victim among these samples."""
    found = {}
    if supplied and (supplied.samples or (supplied.trigger and len(victims_of(tested, supplied.trigger)))):
        found["the trigger that you gave" if supplied.trigger else "your triggered set"] = supplied.replay(tested)[0]
    for name, trigger in recovered.items():
        if len(victims_of(tested, trigger)):
            found[name] = replay_trigger(tested, trigger, "recovered")[0]
    return found or {"no trigger": Replay(Rates(tested.accuracy, Rate(), Rate()), "recovered", None)}


def _without(training: Subject, held: Subject) -> Subject:
    """The clean set may have been drawn from the training set."""
    measured = {values.numpy().tobytes() for values in held.clean.stored}
    return training.part(
        torch.tensor([n for n, v in enumerate(training.clean.stored) if v.numpy().tobytes() not in measured])
    )
