"""Measures candidates on a model, and weighs them by the rule for models like it."""

from collections.abc import Mapping, Sequence
from functools import partial

from auditor.decision.readings import Reading
from auditor.decision.rule import Rule, Weighed
from auditor.evaluation import Candidate, Evaluator
from auditor.loading.subject import Subject
from auditor.models.lanes import side_by_side

Weights = dict[Candidate, Weighed]


def traits(subject: Subject) -> dict[str, float]:
    counts = {"classes": subject.task.classes, "outputs": subject.model.width, "samples": len(subject.labels)}
    return counts | subject.modality.traits(subject.contents)


def rule_for(subject: Subject) -> Rule:
    return Rule.nearest(subject.modality.name, subject.task.name, traits(subject))


def is_in_scope(subject: Subject) -> bool:
    return rule_for(subject).covers(traits(subject))


def weigh(evaluator: Evaluator, candidates: Sequence[Candidate]) -> Weights:
    subject, finalists = evaluator.subject, [candidate for candidate in candidates if candidate.is_finalist]
    jobs = [partial(evaluator.read, candidate) for candidate in finalists]
    with side_by_side(subject.model.run, subject.model.lanes, jobs) as results:
        readings = {c: reading for c, result in zip(finalists, results, strict=True) if (reading := result())}
    return weighed_readings(subject, readings)


def weighed_readings(subject: Subject, readings: Mapping[Candidate, Reading]) -> Weights:
    return dict(zip(readings, rule_for(subject).weigh(list(readings.values()), is_in_scope(subject)), strict=True))
