"""The best triggers that the search built, against the rule's two limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from auditor.core.evidence import Candidates, WeighedCandidate
from auditor.core.results import AuditResult, CheckResult
from auditor.core.sentences import capitalised, counted
from auditor.report.views import plotting
from auditor.report.views.blocks import Badge, Chart, Shown, Table
from auditor.report.views.words import Words


@dataclass(frozen=True, kw_only=True)
class ShownCandidates(Shown):
    chart: Chart | None = None
    measures: Table | None = None


def show(evidence: Candidates, check: CheckResult, result: AuditResult) -> ShownCandidates:
    words = Words(result.inputs)
    rows = sorted((row for row in evidence.candidates if math.isfinite(row.evidence)), key=lambda row: -row.evidence)
    if not rows:
        return ShownCandidates(says=[check.reason])
    targets, past = set(map(words.target_of, result.findings)), [r for r in rows if r.evidence >= evidence.suspicious]
    series = [
        ("Like clean models", rows[len(past) :], plotting.ORDINARY),
        ("Supports a finding", [row for row in past if row.target in targets], plotting.ALARMING),
        ("Not counted", uncounted := [row for row in past if row.target not in targets], plotting.UNREMARKABLE),
    ]
    says = [
        f"The search built {counted(len(rows), 'candidate trigger')}, with {len(past) or 'none'} past the limit for "
        f"“suspicious”, {evidence.suspicious:.1f}. The strongest, for {words.target(rows[0].target)}, has evidence of "
        f"{rows[0].evidence:.1f}."
    ]
    if uncounted:
        cause = (
            "a backdoor makes other targets easier to reach too, so a second one must stand on its own"
            if result.findings
            else "they did not hold up when they were tested further"
        )
        says.append(f"It does not count {len(uncounted)} of those past the limit: {cause}.")
    if check.status == "flagged" and not past:
        says.append(check.reason)
    measures = [(name.replace("_", " "), f"{value:.3g}") for name, value in rows[0].measures.items()]
    return ShownCandidates(
        says=says,
        badge=Badge("informative", "no finding of its own") if past else None,
        chart=Chart("candidates", _figure(evidence, series, words), _table(rows, words)),
        measures=Table("What was measured of the strongest", ("Measure", "Value"), measures) if measures else None,
    )


def _figure(
    evidence: Candidates, series: list[tuple[str, list[WeighedCandidate], plotting.Figure]], words: Words
) -> plotting.Figure:
    kinds = list(dict.fromkeys(row.looks_for for row in evidence.candidates))

    def point(row: WeighedCandidate) -> plotting.Point:
        inserted = f"“{row.text}”, for " if row.text else ""
        return row.evidence, kinds.index(row.looks_for), f"{inserted}{_aim(row, words)}: {row.evidence:.1f}"

    data = [plotting.marks(f"{name} ({len(rows)})", list(map(point, rows)), style) for name, rows, style in series]
    limits = plotting.limit(evidence.suspicious, "Suspicious") + plotting.limit(evidence.backdoored, "Proof", "solid")
    labels = plotting.rows_axis(list(map(capitalised, kinds)))
    return plotting.figure(data, plotting.axis("Evidence"), labels, 30 + 32 * len(kinds), limits)


def _table(rows: Sequence[WeighedCandidate], words: Words) -> Table:
    """No success rate: a candidate's is taken on a part of the samples, and would be a second one for its trigger."""
    cells = (
        (f"“{row.text}”" if row.text else capitalised(row.looks_for), _aim(row, words), f"{row.evidence:.1f}")
        for row in rows
    )
    return Table.shortened("The evidence for each candidate", ("Candidate", "Target", "Evidence"), cells)


def _aim(row: WeighedCandidate, words: Words) -> str:
    return words.target(row.target) + ("" if row.source is None else f", from {words.named(row.source)}")
