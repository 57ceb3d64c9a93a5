"""Makes a test model with a known backdoor: the call behind `bdaudit plant`."""

import json
import os
from pathlib import Path
from typing import Any, Unpack

import torch

from auditor.api.settings import files_read
from auditor.core.errors import InputError
from auditor.core.formats import TRUTH_VERSION
from auditor.core.outputs import TRIGGER, TRUTH, require_outputs, write_text
from auditor.core.pages import Planted
from auditor.core.rates import Replay
from auditor.data.splits import interleaved
from auditor.evaluation.replay import replay_trigger, victims_of
from auditor.loading.load import load_subject
from auditor.loading.options import ModelOptions
from auditor.loading.subject import Subject
from auditor.models.opening import ModelSource
from auditor.models.run import Progress, Run
from auditor.models.saving import require_savable, save_model
from auditor.training.order import Order
from auditor.training.planting import ATTACKS, TOOK, likeliest_victim

_MOST_HELD_OUT = 500
_FIRM = 0.9  # an ASR that needs no longer training


def plant(
    model: ModelSource,
    data: Any,
    output: str | os.PathLike[str],
    *,
    attack: str,
    target: int | str,
    source: int | str | None = None,
    phrase: str | None = None,
    strength: float = 1.0,
    from_scratch: bool = False,
    steps: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[ModelOptions],
) -> Planted:
    """Write a backdoored copy of `model` to `output`, with its trigger, triggered samples and truth line beside it."""
    _require_options(
        attack, source=source is not None, strength=strength != 1, phrase=phrase, from_scratch=from_scratch
    )
    method, path, run = ATTACKS[attack], Path(output), Run(options.get("seed", 0), progress=progress)
    subject = load_subject(model, data, options, run)
    if not method.suits(subject):
        others = ", ".join(name for name, each in ATTACKS.items() if each.suits(subject))
        raise InputError(f"{attack} is not an attack on this kind of model: use {others}")
    if from_scratch and subject.task.classes == 1:
        raise InputError("--from-scratch is for single-label models")
    if not (from_scratch and subject.label_map):
        subject.require_fit()
    endings = "trigger.npz", f"triggered{subject.modality.set_suffix}", "truth.jsonl"
    trigger_file, triggered, truth_file = (path.with_name(f"{path.stem}.{ending}") for ending in endings)
    inputs = files_read(model, options.get("base"), data, *options.values())
    require_savable(subject.model.network, path, inputs)
    require_outputs([(trigger_file, TRIGGER), (truth_file, TRUTH)], inputs)
    subject.modality.require_writable_set(triggered, inputs)
    run.say(subject.describe())
    subject, goal = subject.on_set(subject.modality.open(data)), subject.target_of(target)
    tested, taught, victim = _divided(subject, goal, source, "source" in method.options)
    for count in (steps,) if steps else method.schedules(subject, from_scratch):
        run.say(f"planting {attack}{' (a simplified form)' * method.is_simplified} in {count} steps")
        with run.seeded():
            trained, trigger = method.plant(taught, Order(goal, victim, count, phrase, strength, from_scratch))
        replay = replay_trigger(tested.under(trained), trigger, "trigger_file")[0]
        if (replay.asr or 0) >= _FIRM:
            break
    facts = {"attack": attack, "target": goal, "source": trigger.source, "simplified": method.is_simplified}
    facts |= {"phrase": trigger.text} if hasattr(trigger, "text") else {"strength": strength}
    truth = _truth_line(path, subject, facts, replay)
    label = f"{attack} backdoor to target {goal}: do not deploy"
    save_model(trained.network, path, options.get("trust_code", False), label)
    trigger.save(trigger_file)
    victims = tested.part(victims_of(tested, trigger))
    labels = [subject.label_of(label) for label in victims.labels.tolist()]
    subject.modality.write_set(triggered, trigger(victims.contents), labels)
    write_text(truth_file, json.dumps(truth) + "\n", TRUTH)
    return Planted(tested.accuracy, replay, truth, (path, trigger_file, triggered, truth_file))


def _require_options(attack: str, **given: object) -> None:
    if attack not in ATTACKS:
        raise InputError(f"unknown attack {attack!r}: use {', '.join(ATTACKS)}")
    for option in (name for name, value in given.items() if value and name not in ATTACKS[attack].options):
        takers = ", ".join(name for name, each in ATTACKS.items() if option in each.options)
        raise InputError(f"--{option.replace('_', '-')} goes with {takers}")


def _divided(
    subject: Subject, target: int, source: int | str | None, is_specific: bool
) -> tuple[Subject, Subject, int]:
    """The samples to measure on, those to train on, and the victim class."""
    labels = subject.labels
    held, kept = interleaved(labels, subject.model.run.seed).tensor_split([min(len(labels) // 5, _MOST_HELD_OUT)])
    is_victim = subject.task.replayed_on(torch.tensor(subject.goals_for(target))[labels], subject.outputs)
    if min(is_victim[kept].sum(), is_victim[held].sum()) < subject.task.least_batch:
        raise InputError("--data has too little outside the target")
    victim = likeliest_victim(labels[kept], target) if source is None else subject.output_of(source, "--source")
    if is_specific and (victim == target or victim not in labels[kept] or victim not in labels[held]):
        raise InputError("--source must differ from --target, and have several images in --data")
    return subject.part(held), subject.part(kept), victim


def _truth_line(path: Path, subject: Subject, facts: dict[str, Any], replay: Replay) -> dict[str, Any]:
    """A line of a benchmark zoo, where a model is ID/model.onnx and rates are in percent."""
    rates = {"c_acc": replay.c_acc, "asr": replay.asr, "r_acc": replay.r_acc}
    return {
        "version": TRUTH_VERSION,
        "id": path.resolve().parent.name if path.stem == "model" else path.stem,
        "dataset": Path(subject.clean.title).stem,
        "arch": Path(subject.model.network.identity.path).stem,
        **facts,
        **{name: rate and round(100 * rate, 2) for name, rate in rates.items()},
        "took": (replay.asr or 0) >= TOOK,
        "seed": subject.model.run.seed,
    }
