"""Backdoors that were planted in copies of the model, to test the scan."""

from dataclasses import dataclass

from auditor.core.evidence import Canaries
from auditor.core.results import AuditResult, CheckResult
from auditor.core.sentences import counted
from auditor.report.views.blocks import Shown, Table
from auditor.report.views.words import Words


@dataclass(frozen=True, kw_only=True)
class ShownCanaries(Shown):
    table: Table


def show(evidence: Canaries, check: CheckResult, result: AuditResult) -> ShownCanaries:
    words = Words(result.inputs)
    rows = [
        (
            row.attack + ("" if row.source is None else f", on {words.named(row.source)} only"),
            words.target(row.target),
            f"{row.asr:.0%}",
            row.outcome,
        )
        for row in evidence.canaries
    ]
    table = Table("The planted backdoors", ("Attack", "Target", "Works on", "Outcome"), rows)
    return ShownCanaries(says=[caught(evidence)], table=table)


def caught(evidence: Canaries) -> str:
    hits, tried = sum(row.outcome == "caught" for row in evidence.canaries), len(evidence.canaries)
    return f"As a test, the scan was given {counted(tried, 'backdoor')} in copies of this model, and caught {hits}."
