"""Measures a trigger: its replay, and its readings on samples that no search saw."""

from auditor.evaluation.evaluator import Candidate, Evaluator
from auditor.evaluation.images import ImageEvaluator
from auditor.evaluation.texts import TextEvaluator
from auditor.loading.subject import Subject

__all__ = ["Candidate", "Evaluator", "evaluator_for"]
_EVALUATORS = {"image": ImageEvaluator, "text": TextEvaluator}


def evaluator_for(subject: Subject, base: Subject | None = None) -> Evaluator:
    return _EVALUATORS[subject.modality.name](subject, base)
