"""Measures candidates on a model, and weighs them by the rule for models like it."""

from collections.abc import Sequence

from auditor.decision.rule import Rule, Weighed
from auditor.evaluation import Candidate, Evaluator
from auditor.loading.subject import Subject

Weights = dict[Candidate, Weighed]


def traits(subject: Subject) -> dict[str, float]:
    return {"classes": subject.task.classes, "samples": len(subject.labels)} | subject.modality.traits(subject.contents)


def rule_for(subject: Subject) -> Rule:
    return Rule.nearest(subject.modality.name, traits(subject))


def is_in_scope(subject: Subject) -> bool:
    return rule_for(subject).covers(traits(subject))


def weigh(evaluator: Evaluator, candidates: Sequence[Candidate]) -> Weights:
    subject = evaluator.subject
    readings = {c: reading for c in candidates if c.is_finalist and (reading := evaluator.read(c))}
    return dict(zip(readings, rule_for(subject).weigh(list(readings.values()), is_in_scope(subject)), strict=True))
