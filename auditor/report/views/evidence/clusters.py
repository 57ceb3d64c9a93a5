"""Activation Clustering: each class split in two."""

from dataclasses import dataclass
from itertools import zip_longest

from auditor.core.evidence import ClusteredClass, Clusters
from auditor.core.results import AuditResult, CheckResult
from auditor.core.sentences import capitalised, screen_reason
from auditor.report.views import plotting
from auditor.report.views.blocks import Chart, Shown, Table
from auditor.report.views.evidence.scores import NO_PATTERN
from auditor.report.views.words import Words

_SYMBOLS = "circle", "square"  # of the two clusters


@dataclass(frozen=True, kw_only=True)
class ShownClusters(Shown):
    chart: Chart
    plotted: str  # the class
    classes: Table
    published_rule: str | None


def show(evidence: Clusters, check: CheckResult, result: AuditResult) -> ShownClusters:
    words = Words(result.inputs)
    return with_sentences(evidence, words, [screen_reason(check, words.group)])


def with_sentences(evidence: Clusters, words: Words, says: list[str]) -> ShownClusters:
    fired = sum(row.published_rule for row in evidence.classes)
    comment = (
        f"The published rule, which goes by a split's size and silhouette, fires on {fired:,} of them. It does so on "
        "clean classes too, which often have two looks, so it is shown and decides nothing."
    )
    head = "Class", "Inputs", "Flagged", "Smaller cluster", "Silhouette", "Published rule"
    return ShownClusters(
        says=says,
        badge=NO_PATTERN if any(row.poisoned for row in evidence.classes) else None,
        chart=_chart(evidence),
        plotted=words.group(evidence.plot.label),
        classes=Table.shortened("The split of each class", head, (_cells(row, words) for row in evidence.classes)),
        published_rule=comment if fired else None,
    )


def _cells(row: ClusteredClass, words: Words) -> list[str]:
    flagged = f"{row.poisoned:,}" + ("" if row.source is None else f", likely of {words.group(row.source)}")
    split = f"{row.smaller_share:.0%}", f"{row.silhouette:.2f}", "fires" if row.published_rule else "quiet"
    return [capitalised(words.group(row.label)), f"{row.members:,}", flagged, *split]


def _chart(evidence: Clusters) -> Chart:
    plot, data, rows = evidence.plot, [], []
    for side, cluster in enumerate(evidence.shown_clusters):
        hollow, solid = f"{_SYMBOLS[side]}-open", _SYMBOLS[side]
        examined = ("flagged", plotting.ALARM, solid) if cluster.is_flagged else ("unflagged", plotting.FAINT, solid)
        for (kind, colour, symbol), count, points, names in (
            (("clean", plotting.CALM, hollow), cluster.clean, plot.clean, plot.clean_names),
            (examined, cluster.examined, plot.examined, plot.examined_names),
        ):
            own = [(p[0], p[1], name or kind) for p, name in zip_longest(points, names) if p[2] == side]
            style = {"color": colour, "symbol": symbol}
            data.append(plotting.marks(f"Cluster {side + 1}, {kind} ({count:,})", own, style))
            rows += [(str(side + 1), kind, f"{count:,}")] if count else []
    axes = (plotting.axis(title, showticklabels=False) for title in ("The largest difference", "The next largest"))
    drawn, total = len(plot.clean) + len(plot.examined), evidence.classes[0].members
    return Chart(
        "clusters",
        plotting.figure(data, next(axes), next(axes), 190),
        Table("What each cluster holds", ("Cluster", "Inputs", "Count"), rows),
        f"It draws {drawn:,} of {total:,} inputs." if drawn < total else None,
    )
