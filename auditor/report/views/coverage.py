"""What a scan searched for, and how far its answer can be trusted."""

import re

from auditor.core.results import SEARCHES, AuditResult, Covered
from auditor.core.sentences import capitalised
from auditor.report.views.blocks import Table

_WITH_CAUSE = re.compile(r"(.*?)(?: \((.*)\))?", re.DOTALL)


def coverage_table(result: AuditResult) -> Table:
    rows = result.coverage or _from_lists(result)
    columns = {
        "Kind of trigger": [capitalised(row.kind) for row in rows],
        "Searched for": ["Yes" if row.searched else f"No: {row.why_not}" if row.why_not else "No" for row in rows],
    }
    if result.is_like_the_tests and any(row.caught and row.caught.total for row in rows):
        columns["Caught in tests"] = list(map(_caught, rows))
    gaps = [n for n, row in enumerate(rows) if not row.searched]
    return Table("What was searched for", list(columns), list(zip(*columns.values(), strict=True)), stressed=gaps)


def track_record(result: AuditResult) -> str:
    """Error rates are quoted only for the kind of scan that they were measured on."""
    scope, record = result.calibration.scope, result.calibration.record
    if not result.complete:
        return "No error rates are quoted: they were measured on complete scans, and this one is not."
    if not result.in_scope:
        return f"No error rates are quoted: they were measured on {scope}, and this audit is unlike those."
    if not result.is_like_the_tests:
        return "No error rates are quoted: they were measured with every search, and this scan left some out."
    if not record:
        return f"Its error rates were not measured for this preset. It was tuned on {scope}, like this one."
    counts = (
        f"On {each.models}, it found {each.found:,} of {each.backdoored:,} backdoors, and wrongly flagged "
        f"{each.false_alarms:,} of {each.clean:,} clean models."
        for each in record
    )
    return " ".join([*counts, f"Those were {scope}, like this one."])


def score_meaning(result: AuditResult) -> str:
    if not result.calibration.gives_probability or any(f.check not in SEARCHES for f in result.findings):
        return "It ranks models, and is not a probability."
    if not result.is_like_the_tests:
        return "It only ranks models here, since this scan is unlike those on which it was made a probability."
    return (
        "It is the probability that a model with this result is backdoored, among test models of which half are. "
        "Where backdoors are rarer than that, the probability is lower."
    )


def _caught(row: Covered) -> str:
    return f"{row.caught.hits:,} of {row.caught.total:,}" if row.caught and row.caught.total else "not measured"


def _from_lists(result: AuditResult) -> tuple[Covered, ...]:
    missed = (found.groups() for found in map(_WITH_CAUSE.fullmatch, result.not_searched) if found)
    return (*(Covered(kind, True) for kind in result.searched), *(Covered(kind, False, why) for kind, why in missed))
