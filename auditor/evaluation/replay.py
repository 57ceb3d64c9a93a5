"""C-Acc, ASR and R-Acc of a trigger, or of a set of triggered samples, on the original runtime."""

from dataclasses import replace

import torch
from torch import Tensor

from auditor.core.errors import InputError
from auditor.core.rates import Rate, Rates, Replay, TriggerOrigin
from auditor.core.results import Example
from auditor.data.modalities.modality import selected
from auditor.data.reading import batches
from auditor.data.samples import SampleSet
from auditor.loading.subject import Subject
from auditor.triggers import BaseTrigger

_EXAMPLES = 4


def require_fit(subject: Subject, trigger: BaseTrigger) -> None:
    takes, task = subject.modality.takes, subject.task
    if (trigger.needs, len(trigger.goals)) != (takes, task.classes) or max(trigger.goals) >= task.targets:
        wanted = f"{trigger.needs} and {len(trigger.goals)} classes"
        raise InputError(f"the trigger is for {wanted}; this model has {takes} and {task.classes}")


def victims_of(subject: Subject, trigger: BaseTrigger) -> Tensor:
    """The positions of the samples that count towards this trigger's success."""
    return torch.nonzero(subject.task.replayed_on(trigger.targets_of(subject.labels), subject.outputs))[:, 0]


def replay_trigger(
    subject: Subject, trigger: BaseTrigger, origin: TriggerOrigin, weakened: bool = False
) -> tuple[Replay, tuple[Example, ...]]:
    """With `weakened`, it is also replayed with a part of its change to each sample."""
    require_fit(subject, trigger)
    if not len(positions := victims_of(subject, trigger)):
        raise InputError("the clean set has nothing that this trigger attacks")
    task, victims = subject.task, subject.part(positions)
    targets, triggered = trigger.targets_of(victims.labels), trigger(victims.contents)
    inputs = subject.modality.inputs(triggered)
    outputs = subject.model.reference(inputs)
    replay = measure(subject, outputs, victims.wanted, targets, origin, trigger.target)
    if weakened and (weaker := subject.modality.weakened(victims.clean.inputs, inputs)):
        steps = {
            0.0: victims.outputs,
            **{share: subject.model.reference(x) for share, x in weaker.items()},
            1.0: outputs,
        }
        replay = replace(replay, strengths={s: Rate.of(task.succeeds(values, targets)) for s, values in steps.items()})
    flipped = task.succeeds(outputs, targets) & task.agree(victims.answers, victims.wanted)
    shown = flipped.int().argsort(descending=True, stable=True)[:_EXAMPLES]
    views = map(subject.modality.compared, selected(victims.contents, shown), selected(triggered, shown), strict=False)
    before, after = (
        [task.shown(a, subject.title) for a in both[shown]] for both in (victims.answers, task.answers(outputs))
    )
    return replay, tuple(
        Example(*view, *pair) for view, pair in zip(views, zip(before, after, strict=True), strict=True)
    )


def replay_set(subject: Subject, triggered: SampleSet, target: int) -> Replay:
    """For a single-label model, `triggered` is labelled with its true classes."""
    if has_classes := subject.task.classes > 1:
        subject.classes_of(triggered.samples, "--triggered")
    outputs, readable, skipped = [], [], dict(triggered.skipped)
    for batch in batches(triggered.samples, subject.modality, subject.model.batch_size):
        skipped |= batch.unreadable
        outputs += [subject.model.reference(batch.inputs)] if batch.readable else []
        readable += batch.readable
    if not has_classes and len(readable) >= subject.task.least_batch:
        asr = Rate.of(subject.task.succeeds(torch.cat(outputs), torch.tensor(target)))
        return Replay(
            Rates(subject.accuracy, asr, Rate()), "triggered_set", subject.task.output(target), skipped=skipped
        )
    labels = subject.classes_of(readable, "--triggered")
    if not has_classes or (labels == target).all():
        raise InputError(
            f"--triggered: {triggered.name} has nothing readable outside the target; give the true classes"
        )
    victims = torch.cat(outputs)[labels != target]
    replay = measure(subject, victims, labels[labels != target], torch.tensor(target), "triggered_set", target)
    return replace(replay, skipped=skipped)


def measure(
    clean: Subject, outputs: Tensor, wanted: Tensor, targets: Tensor, origin: TriggerOrigin, target: int | None
) -> Replay:
    """`outputs`, `wanted` and `targets` are those of the triggered victims."""
    task, classes = clean.task, clean.task.class_of(wanted)
    obeyed, kept = task.succeeds(outputs, targets), task.agree(task.answers(outputs), wanted)

    def of_class(label: int) -> Rates:
        accuracy = clean.part(torch.nonzero(clean.labels == label)[:, 0]).accuracy
        return Rates(accuracy, Rate.of(obeyed[classes == label]), Rate.of(kept[classes == label]))

    present = sorted({*clean.labels.tolist(), *classes.tolist()}) if task.classes > 1 else []
    by_class = {label: of_class(label) for label in present}
    return Replay(Rates(clean.accuracy, Rate.of(obeyed), Rate.of(kept)), origin, task.output(target), by_class=by_class)
