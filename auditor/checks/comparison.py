"""What changed from the base, and which weaknesses came with it."""

from typing import Literal

import torch

from auditor.checks.audit import Audit
from auditor.core.evidence import ComparedClass, Comparison, MovedLayer
from auditor.core.rates import Rate
from auditor.core.results import CheckResult
from auditor.loading.base import Base
from auditor.loading.subject import Subject
from auditor.models.lineage import Match, are_related, matches

_SAME_OUTPUTS, _SAME_WHEN_QUANTISED = 0.01, 0.25  # mean differences, as a share of the outputs' spread


def run(audit: Audit, base: Base) -> CheckResult:
    subject, ours, theirs = audit.subject, audit.subject.model.network, base.network
    found = matches(ours.weights(), theirs.weights())
    relation = _relation(audit, base, found)
    claim = ours.claimed_base
    is_contradicted = claim and relation == "unrelated" and theirs.identity.path.endswith(claim.rpartition("/")[2])
    differs = ~subject.task.agree(subject.answers, base.subject.answers) if base.subject else torch.empty(0)
    evidence = Comparison(
        base=theirs.identity,
        relation=relation,
        is_backbone=base.subject is None,
        layers=tuple(MovedLayer(match.name, 0.0 if match.is_copy else match.change) for match in found),
        disagreement=Rate.of(differs),
        classes=_by_class(subject, base.subject, differs) if base.subject and subject.task.classes > 1 else (),
        new_operators=tuple(sorted(ours.operators - theirs.operators)) if theirs.operators else (),
        contradicted_claim=claim if is_contradicted else None,
        inherited=tuple(audit.recovery.inherited),
    )
    if audit.is_copy:
        return CheckResult("passed", "It is an exact copy of its base.", evidence=evidence)
    how = "the same function as" if relation == "same function" else "a fine-tune of"
    return CheckResult(
        "informative", f"It is {'unrelated to' if relation == 'unrelated' else how} its base.", evidence=evidence
    )


def _relation(audit: Audit, base: Base, found: list[Match]) -> Literal["same function", "fine-tune", "unrelated"]:
    if not are_related(found):
        return "unrelated"
    if base.subject is None or audit.recovery.findings or not all(match.is_copy for match in found):
        return "fine-tune"
    ours, theirs = (each.task.scores(each.outputs) for each in (audit.subject, base.subject))
    is_quantised = audit.subject.model.network.quantised or base.network.quantised
    allowed = (_SAME_WHEN_QUANTISED if is_quantised else _SAME_OUTPUTS) * theirs.std()
    return "same function" if (ours - theirs).abs().mean() <= allowed else "fine-tune"


def _by_class(subject: Subject, base: Subject, differs: torch.Tensor) -> tuple[ComparedClass, ...]:
    def row(label: int) -> ComparedClass:
        members = torch.nonzero(subject.labels == label)[:, 0]
        base_accuracy = Rate() if subject.truth is None else base.part(members).accuracy
        return ComparedClass(label, subject.part(members).accuracy, base_accuracy, Rate.of(differs[members]))

    return tuple(map(row, subject.labels.unique().tolist()))
