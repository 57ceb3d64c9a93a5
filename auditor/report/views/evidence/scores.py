"""One input screen's scores, and TED's ranks layer by layer."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from auditor.core.evidence import FAR_OUT, ScreenScores
from auditor.core.results import AuditResult, CheckResult
from auditor.core.sentences import screen_reason
from auditor.report.views import plotting
from auditor.report.views.blocks import Badge, Chart, Names, Shown, Table
from auditor.report.views.words import Words

EXAMINED = {"suspects": "Suspect inputs", "recovered_trigger": "With the trigger"}
NO_PATTERN = Badge("informative", "no pattern")
_SCATTER = 0.618  # steps of the golden ratio spread the marks of a row evenly, and the same way each time
_Scored = list[tuple[float, str]]


@dataclass(frozen=True, kw_only=True)
class ShownScores(Shown):
    chart: Chart
    line: str  # what the dashed line is
    trajectories: Chart | None
    flagged: Names | None
    unreadable: Names | None
    unusual: Names | None


@dataclass(frozen=True)
class _Series:
    name: str
    row: int
    scored: _Scored
    style: plotting.Figure
    total: int  # with those that were thinned out, and those on which the screen abstains


def show(evidence: ScreenScores, check: CheckResult, result: AuditResult) -> ShownScores:
    examined = EXAMINED.get(check.examined or "")
    limit = evidence.threshold if examined or evidence.threshold is None else FAR_OUT * evidence.threshold
    chance = f"the threshold, which about {100 * evidence.fpr:g}% of clean inputs pass by chance"
    return ShownScores(
        says=[screen_reason(check, Words(result.inputs).group)],
        badge=NO_PATTERN if evidence.flagged.hits else None,
        chart=_chart(_series(evidence, limit, bool(examined)), ["Clean inputs", *filter(None, [examined])], limit),
        line=f"The dashed line is {chance}." if examined else f"The dashed line is at {FAR_OUT:g} times {chance}.",
        trajectories=_trajectories(evidence.trajectories, examined or ""),
        flagged=Names.of("The inputs that it flags, worst first", evidence.worst),
        unreadable=Names.of("Suspect inputs that could not be read", evidence.unreadable),
        unusual=Names.of("Clean inputs that are worth a second look", evidence.unusual_clean_inputs),
    )


def _series(evidence: ScreenScores, limit: float | None, has_examined: bool) -> list[_Series]:
    usual, unusual = _split(evidence.clean, evidence.clean_names, limit)
    clean_total = evidence.clean_total or len(evidence.clean)
    if not has_examined:
        count = len(evidence.unusual_clean_inputs)
        return [
            _Series("Usual", 0, usual, plotting.ORDINARY, clean_total - count),
            _Series("Far outside", 0, unusual, plotting.ALARMING, count),
        ]
    (cleared, flagged), counts = _split(evidence.examined, evidence.examined_names, limit), evidence.flagged
    return [
        _Series("Clean", 0, usual + unusual, plotting.ORDINARY, clean_total),
        _Series("Not flagged", 1, cleared, plotting.UNREMARKABLE, counts.total - counts.hits),
        _Series("Flagged", 1, flagged, plotting.ALARMING, counts.hits),
    ]


def _split(scores: Sequence[float | None], names: Sequence[str], limit: float | None) -> tuple[_Scored, _Scored]:
    """Those up to the limit, and those past it."""
    sides: tuple[_Scored, _Scored] = [], []
    for score, name in zip_longest(scores, names):
        if score is not None:
            sides[limit is not None and score > limit].append((score, name or "Score"))
    return sides


def _chart(series: list[_Series], rows: list[str], limit: float | None) -> Chart:
    def points(each: _Series) -> list[plotting.Point]:
        heights = (round(each.row + 0.6 * (n * _SCATTER % 1 - 0.5), 2) for n in range(len(each.scored)))
        return [(score, y, f"{name}: {score:.1f}") for (score, name), y in zip(each.scored, heights, strict=True)]

    def cells(each: _Series) -> list[str]:
        scores = [score for score, _ in each.scored]
        spread = (f"{measure(scores):.1f}" if scores else "" for measure in (min, statistics.median, max))
        return [each.name, f"{each.total:,}", *spread]

    data = [plotting.marks(f"{each.name} ({each.total:,})", points(each), each.style) for each in series]
    line = plotting.limit(limit, "Limit")
    figure = plotting.figure(data, plotting.axis("Score"), plotting.rows_axis(rows), 20 + 45 * len(rows), line)
    head, placed = ("Inputs", "Count", "Lowest", "Middle", "Highest"), limit is not None
    table = Table("The scores", head, list(map(cells, series)), f"The limit is {limit:.1f}." if placed else None)
    drawn, total = sum(len(each.scored) for each in series), sum(each.total for each in series)
    note = f"It draws {drawn:,} of {total:,} inputs: the rest have no score, or were thinned out."
    return Chart("scores", figure, table, note if drawn < total else None)


def _trajectories(quartiles: Mapping[str, list[list[float]]], examined: str) -> Chart | None:
    """Among many ordinary suspects the flagged ones vanish from the quartiles, so they have a line of their own."""
    styles = {
        "clean": ("Clean", plotting.CALM, "solid"),
        "unflagged": ("Not flagged", plotting.FAINT, "dash"),
        "flagged": ("Flagged", plotting.ALARM, "dot"),
    }
    if not quartiles.keys() & {"flagged", "unflagged"}:  # release 0.1 did not tell them apart
        styles["examined"] = (f"{examined}, flagged or not", plotting.FAINT, "dash")
    data, middles = [], {}
    for key, (name, colour, dash) in styles.items():
        if key in quartiles:
            low, middles[name], high = quartiles[key]
            layers = list(range(1, len(low) + 1))
            band = {"x": layers + layers[::-1], "y": high + low[::-1], "fill": "toself", "fillcolor": colour}
            points = [(n, rank, f"{name}, layer {n}: {rank:g}") for n, rank in enumerate(middles[name], 1)]
            data.append(band | {"opacity": 0.15, "mode": "none", "showlegend": False, "hoverinfo": "skip"})
            data.append(plotting.line(name, points, colour, dash))
    if not data:
        return None
    axes = plotting.axis("Layer, from input to output", dtick=1), plotting.axis("Rank", rangemode="tozero")
    rows = [
        (str(n), *(f"{rank:g}" for rank in ranks)) for n, ranks in enumerate(zip(*middles.values(), strict=True), 1)
    ]
    table = Table("The typical rank at each layer", ("Layer", *middles), rows)
    return Chart("trajectories", plotting.figure(data, *axes, 150), table)
