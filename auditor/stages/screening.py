"""Fits the input screens, and scores the suspect inputs or, without any, samples that carry the recovered trigger."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from auditor.core.errors import InputError
from auditor.core.results import Examined
from auditor.data.reading import batches
from auditor.data.samples import SampleSet
from auditor.data.splits import halves
from auditor.loading.subject import Subject
from auditor.screens.screen import Scores, Screen
from auditor.stages.screen_fitting import fit_screen
from auditor.triggers import BaseTrigger


@dataclass(frozen=True, eq=False)
class Screened:
    screen: Screen
    examined: Examined
    scores: Scores
    labels: Tensor  # the given label, else the predicted one
    names: list[str]
    unreadable: dict[str, str] = field(default_factory=dict)


def screen_inputs(
    subject: Subject, suspects: SampleSet | None, trigger: BaseTrigger | None, triggers: Sequence[BaseTrigger]
) -> Screened:
    """`trigger` is that of the strongest finding, and `triggers` are all that are worth unlearning."""
    subject.model.run.say("fitting Orion, TED and Activation Clustering")
    if suspects:
        can_unlearn = subject.task.classes > 1 and not subject.model.network.no_gradient
        return _screen_suspects(subject, fit_screen(subject, triggers if can_unlearn else ()), suspects)
    altered, names = None, []
    if trigger:
        unseen = halves(subject.labels, subject.model.run.seed)[1]
        victims = unseen[subject.task.replayed_on(trigger.targets_of(subject.labels[unseen]), subject.outputs[unseen])]
        altered = subject.changed(trigger, victims), victims
        names = [subject.clean.samples[n].name for n in victims]
    screen = Screen(subject, altered, is_brief=True)  # it only informs
    examined: Examined = "recovered_trigger" if trigger else "clean_set"
    return Screened(screen, examined, screen.altered, screen.altered.predicted, names)


def _screen_suspects(subject: Subject, screen: Screen, suspects: SampleSet) -> Screened:
    subject.model.run.say(f"screening {len(suspects.samples)} suspect inputs")
    samples, parts, unreadable = [], [], dict(suspects.skipped)
    for batch in batches(suspects.samples, subject.modality, subject.model.batch_size):
        unreadable |= batch.unreadable
        samples += batch.readable
        parts += [screen(batch.inputs)] if batch.readable else []
    if not parts:
        raise InputError(f"{suspects.name} holds nothing readable")
    scores, given = Scores.join(parts), (subject.known_class(sample.label) for sample in samples)
    labels = [own if label is None else label for label, own in zip(given, scores.predicted.tolist(), strict=True)]
    return Screened(screen, "suspects", scores, torch.tensor(labels), [sample.name for sample in samples], unreadable)
