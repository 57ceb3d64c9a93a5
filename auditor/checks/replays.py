"""Replays a trigger, or a set of triggered images, on the original runtime."""

from dataclasses import replace

import torch
from torch import Tensor

from auditor.attacks.replay import Replay, measure
from auditor.checks.pictures import amplified_change, data_uri
from auditor.data.reading import batches
from auditor.data.samples import SampleSet
from auditor.errors import InputError
from auditor.results import CheckResult, Example, Finding
from auditor.subject import Subject
from auditor.triggers import SPARED, Trigger

_EXAMPLES = 4
_WORKS, _PROVING_FLOOR = 0.5, 0.4


def replay_trigger(
    subject: Subject, trigger: Trigger, positions: Tensor, origin: str
) -> tuple[Replay, tuple[Example, ...]]:
    model = subject.model
    if (trigger.shape, len(trigger.goals)) != (model.shape, model.classes):
        raise InputError(
            f"the trigger is for images of shape {list(trigger.shape)} and {len(trigger.goals)} classes; "
            f"this model has {list(model.shape)} and {model.classes}"
        )
    goals = torch.tensor(trigger.goals)[subject.labels]
    victims = positions[goals[positions] != SPARED]
    if not len(victims):
        raise InputError("the clean set has no image of a class that this trigger attacks")
    images = subject.clean.images[victims]
    armed = trigger(images)
    before, after = subject.predicted[victims], model.reference_logits(armed).argmax(1)
    shown = (
        ((after == goals[victims]) & (before == subject.labels[victims]))
        .int()
        .argsort(descending=True, stable=True)[:_EXAMPLES]
    )
    examples = tuple(
        Example(
            data_uri(images[n]),
            data_uri(armed[n]),
            data_uri(amplified_change(images[n], armed[n])),
            int(before[n]),
            int(after[n]),
        )
        for n in shown
    )
    return measure(subject.accuracy, after, subject.labels[victims], goals[victims], origin, trigger.target), examples


def replay_set(subject: Subject, triggered: SampleSet, target: int) -> Replay:
    model = subject.model
    if unlabelled := [sample.name for sample in triggered.samples if sample.label is None]:
        raise InputError(
            f"--triggered: {unlabelled[0]} has no label; put the images in folders named for their true classes"
        )
    classes = {sample.label: subject.known_class(sample.label) for sample in triggered.samples}
    if unknown := [label for label, index in classes.items() if index is None]:
        raise InputError(f"--triggered: {unknown[0]!r} is not a class of the clean set or of the model")
    predicted, labels, skipped = [], [], dict(triggered.skipped)
    for batch in batches(triggered.samples, model.preprocessing, model.batch_size):
        skipped |= batch.unreadable
        predicted += model.reference_logits(batch.images).argmax(1).tolist() if batch.readable else []
        labels += [classes[sample.label] for sample in batch.readable]
    if not set(labels) - {target}:
        raise InputError(
            f"--triggered: {triggered.name} has no readable image outside the target class; give the true classes"
        )
    goals = torch.full((len(labels),), target)
    return replace(
        measure(subject.accuracy, torch.tensor(predicted), torch.tensor(labels), goals, "triggered_set", target),
        skipped=skipped,
    )


def judge_supplied(replay: Replay, trigger: Trigger | None = None, examples: tuple[Example, ...] = ()) -> CheckResult:
    """A trigger that the user supplies, and that works, counts as in hand."""
    reason = f"The supplied trigger works on {replay.attack.hits} of {replay.attack.total} images."
    if trigger and not trigger.family.proves:
        return CheckResult("informative", f"{reason} It hides most of the image, so any model would obey it.")
    if (replay.asr or 0) < _WORKS:
        return CheckResult("passed", reason)
    proven = replay.attack.interval[0] >= _PROVING_FLOOR
    source = trigger.source if trigger else None
    finding = Finding(
        "supplied",
        "replay",
        replay.target,
        source,
        replay.attack,
        1.0 if proven else 0.5,
        proven,
        "the trigger that you supplied",
        examples=examples,
    )
    return CheckResult("flagged", reason, replay.target, findings=(finding,))
