"""Neural Cleanse's smallest patch for each target."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from auditor.core.evidence import Mask, Masks
from auditor.core.results import AuditResult, CheckResult
from auditor.core.sentences import counted
from auditor.report.views import plotting
from auditor.report.views.blocks import Chart, Picture, Shown, Table
from auditor.report.views.words import Words

_MOST_DRAWN = 12


@dataclass(frozen=True, kw_only=True)
class ShownMasks(Shown):
    chart: Chart
    pictures: Sequence[Picture]


def show(evidence: Masks, check: CheckResult, result: AuditResult) -> ShownMasks:
    words, rows = Words(result.inputs), sorted(evidence.classes, key=lambda row: row.l1)
    targets = {words.target_of(finding) for finding in result.findings} if check.status == "flagged" else set()
    flagged = [row for row in rows if row.target in targets]
    drawn = [row for n, row in enumerate(rows) if n < _MOST_DRAWN or row in flagged]
    middle = statistics.median(row.l1 for row in rows)
    smallest = (
        f"The smallest patch, for {words.target(rows[0].target)}, covers {_pixels(rows[0].l1)}, where a typical one "
        f"covers {middle:,.0f}. Its anomaly index is {evidence.anomaly_index:.1f}."
    )
    if words.task.output == "dimension":
        smallest = (
            f"The smallest patch that makes images embed alike covers {_pixels(rows[0].l1)}. The published rule for "
            "encoders, DECREE, flags one that works and covers under a tenth of the image."
        )
    points = [(row.l1, n, f"{words.target(row.target)}: {_pixels(row.l1)}") for n, row in enumerate(drawn)]
    data = [
        plotting.bars(name, [p for p, row in zip(points, drawn, strict=True) if (row in flagged) == side], colour)
        for name, side, colour in (("Not flagged", False, plotting.CALM), ("Flagged", True, plotting.ALARM))
    ]
    labels = plotting.rows_axis([words.target(row.target) for row in drawn])
    typical = plotting.limit(middle, "Typical size", "dot")
    figure = plotting.figure(data, plotting.axis("Patch size (pixels)"), labels, 30 * len(drawn), typical)
    note = f"These are the {len(drawn)} smallest of {len(rows):,} patches." if len(drawn) < len(rows) else None
    return ShownMasks(
        says=[smallest, _rules(bool(evidence.published_rule_flags), check, result)],
        chart=Chart("masks", figure, _table(rows, words), note),
        pictures=[Picture(row.mask, f"{words.target(row.target)}: {_pixels(row.l1)}") for row in drawn],
    )


def _rules(published_fires: bool, check: CheckResult, result: AuditResult) -> str:
    if check.status == "flagged":
        if published_fires:
            return "The published rule flags this model, and so does bdaudit's own, which was tuned on clean models."
        return "The published rule would miss this. bdaudit's own, which was tuned on clean models, flags it."
    published = "The published rule would flag that, as it does many clean models; bdaudit's own rule does not."
    limited = " It looks only for patches, so this does not speak against the findings above." * bool(result.findings)
    return (
        published if published_fires else "That makes no finding, by the published rule or by bdaudit's own."
    ) + limited


def _table(rows: Sequence[Mask], words: Words) -> Table:
    """No success rate: a mask is shrunk until it begins to fail, so its rate is not that of a finding's trigger."""
    cells = ((words.target(row.target), f"{row.l1:,.0f}", f"{row.index:.1f}") for row in rows)
    return Table.shortened("The smallest patch for each target", ("Target", "Pixels", "Anomaly index"), cells)


def _pixels(size: float) -> str:
    return counted(round(size), "pixel")
