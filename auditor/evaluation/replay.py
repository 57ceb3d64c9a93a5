"""Replays a trigger, or a set of triggered images, on the original runtime."""

from dataclasses import replace

import torch
from torch import Tensor

from auditor.attacks.replay import Replay, measure
from auditor.core.errors import InputError
from auditor.core.rates import Rate
from auditor.core.results import CheckResult, Example, Finding
from auditor.data.reading import batches
from auditor.data.samples import SampleSet
from auditor.evaluation.pictures import amplified_change, data_uri
from auditor.loading.subject import Subject
from auditor.models.text_classifier import TextClassifier
from auditor.triggers import SPARED, AnyTrigger, Insertion

_EXAMPLES = 4
_SHOWN = 600  # characters of a text
_STRENGTHS, _WEAKENED = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0), 64  # shares of the change; images
_WORKS, _PROVING_FLOOR = 0.5, 0.4


def armed_inputs(subject: Subject, trigger: AnyTrigger, positions: Tensor) -> Tensor:
    if isinstance(trigger, Insertion):
        assert isinstance(subject.model, TextClassifier)
        return subject.model.encode(armed_texts(subject, trigger, positions))
    return trigger(subject.clean.inputs[positions])


def armed_texts(subject: Subject, trigger: Insertion, positions: Tensor) -> list[str]:
    return trigger([subject.clean.texts[n] for n in positions])


def require_fit(subject: Subject, trigger: AnyTrigger) -> None:
    model = subject.model
    needs = "texts" if isinstance(trigger, Insertion) else f"images of shape {list(trigger.shape)}"
    takes = "texts" if model.medium == "text" else f"images of shape {list(model.shape)}"
    if (needs, len(trigger.goals)) != (takes, model.classes) or max(trigger.goals) >= model.classes:
        raise InputError(
            f"the trigger is for {needs} and {len(trigger.goals)} classes; this model has {takes} and {model.classes}"
        )


def replay_trigger(
    subject: Subject, trigger: AnyTrigger, positions: Tensor, origin: str, weakened: bool = False
) -> tuple[Replay, tuple[Example, ...]]:
    """With `weakened`, an image trigger is also replayed with a part of its change to each image."""
    require_fit(subject, trigger)
    model, goals = subject.model, torch.tensor(trigger.goals)[subject.labels]
    victims = positions[goals[positions] != SPARED]
    if not len(victims):
        raise InputError("the clean set has nothing of a class that this trigger attacks")
    plain, armed = subject.clean.inputs[victims], armed_inputs(subject, trigger, victims)
    before, after = subject.predicted[victims], model.reference_logits(armed).argmax(1)
    flipped = (after == goals[victims]) & (before == subject.labels[victims])

    def views(n: int) -> tuple[str, str, str]:
        if isinstance(trigger, Insertion):
            text = subject.clean.texts[victims[n]]
            return text[:_SHOWN], armed_texts(subject, trigger, victims[: n + 1])[n][:_SHOWN], trigger.text
        return data_uri(plain[n]), data_uri(armed[n]), data_uri(amplified_change(plain[n], armed[n]))

    def success(share: float) -> Rate:
        weak = (255 * plain[:_WEAKENED].lerp(armed[:_WEAKENED], share)).round() / 255
        return Rate.of(model.reference_logits(weak).argmax(1) == goals[victims[:_WEAKENED]])

    shown = flipped.int().argsort(descending=True, stable=True)[:_EXAMPLES].tolist()
    replay = measure(subject, after, subject.labels[victims], goals[victims], origin, trigger.target)
    strengths = {share: success(share) for share in _STRENGTHS} if weakened and model.medium == "image" else {}
    return replace(replay, strengths=strengths), tuple(Example(*views(n), int(before[n]), int(after[n])) for n in shown)


def replay_set(subject: Subject, triggered: SampleSet, target: int) -> Replay:
    model = subject.model
    if unlabelled := [sample.name for sample in triggered.samples if sample.label is None]:
        raise InputError(f"--triggered: {unlabelled[0]} has no label; give each input its true class")
    classes = {sample.label: subject.known_class(sample.label) for sample in triggered.samples}
    if unknown := [label for label, index in classes.items() if index is None]:
        raise InputError(f"--triggered: {unknown[0]!r} is not a class of the clean set or of the model")
    predicted, labels, skipped = [], [], dict(triggered.skipped)
    for batch in batches(triggered.samples, model.encoding, model.batch_size):
        skipped |= batch.unreadable
        predicted += model.reference_logits(batch.inputs).argmax(1).tolist() if batch.readable else []
        labels += [classes[sample.label] for sample in batch.readable]
    if not set(labels) - {target}:
        raise InputError(
            f"--triggered: {triggered.name} has nothing readable outside the target class; give the true classes"
        )
    goals = torch.full((len(labels),), target)
    return replace(
        measure(subject, torch.tensor(predicted), torch.tensor(labels), goals, "triggered_set", target),
        skipped=skipped,
    )


def judge_supplied(
    replay: Replay, source: int | None = None, proves: bool = True, examples: tuple[Example, ...] = ()
) -> CheckResult:
    """A trigger that the user supplies, and that works, counts as in hand."""
    reason = f"The supplied trigger works on {replay.attack.hits} of {replay.attack.total} inputs."
    if not proves:
        return CheckResult("informative", f"{reason} It hides most of the image, so any model would obey it.")
    if (replay.asr or 0) < _WORKS:
        return CheckResult("passed", reason)
    proven = replay.attack.interval[0] >= _PROVING_FLOOR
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
