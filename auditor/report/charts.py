"""Plotly figures, as plain dictionaries. Series differ in shape as well as colour."""

import html
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from auditor.core.evidence import Candidates, ClusterPlot, Clusters, Mask, Masks, ScreenScores
from auditor.core.rates import Replay
from auditor.core.results import CheckResult

Figure = dict[str, Any]
Title = Callable[[int | None], str]
_CALM, _ALARM, _INK = "#3b6ea5", "#c2410c", "#1f2937"
_EXAMINED = {"suspects": "Suspect inputs", "recovered_trigger": "With the recovered trigger", "clean_set": ""}


def figures(checks: Mapping[str, CheckResult], title: Title) -> dict[str, Figure]:
    def label(index: int | None) -> str:
        return html.escape(title(index)[:40], quote=False)  # Plotly reads its labels as markup

    found = {}
    for name, check in checks.items():
        examined = _EXAMINED[check.examined or "clean_set"]
        match check.evidence:
            case Candidates(candidates=rows) as evidence if rows:
                found[name] = _candidates(evidence, label)
            case Masks(classes=masks):
                found[name] = _masks(masks, label)
            case Clusters(plot=plot):
                found[name] = clusters(plot, examined)
            case ScreenScores() as scores:
                found[name] = (
                    _trajectories(scores.trajectories, examined) if scores.trajectories else _scores(scores, examined)
                )
    return found


def _figure(
    data: list[dict[str, Any]], x: dict[str, Any], y: dict[str, Any], height: int = 280, **layout: Any
) -> Figure:
    axis = {"automargin": True, "fixedrange": True, "gridcolor": "#e5e7eb", "zeroline": False}
    frame = {
        "height": height,
        "margin": {"l": 8, "r": 16, "t": 30, "b": 8},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": _INK},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "xaxis": axis | x,
        "yaxis": axis | y,
    }
    return {"data": data, "layout": frame | layout}


def _titled(text: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": text}, **options}


def _limit(x: float | None, text: str) -> list[dict[str, Any]]:
    line = {
        "type": "line",
        "x0": x,
        "x1": x,
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"dash": "dash", "width": 1.5, "color": _INK},
    }
    return [] if x is None else [line | {"showlegend": True, "name": text}]


def _candidates(evidence: Candidates, label: Title) -> Figure:
    limit, data = evidence.suspicious, []
    for name, beyond, colour, symbol in (
        ("Like clean models", False, _CALM, "circle-open"),
        ("Beyond clean models", True, _ALARM, "diamond"),
    ):
        rows = [row for row in evidence.candidates if (row.evidence >= limit) == beyond]
        data.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": name,
                "hoverinfo": "text+x",
                "x": [max(row.evidence, -4) for row in rows],
                "y": [row.probe.replace("_", " ") for row in rows],
                "text": [label(row.target) for row in rows],
                "marker": {"color": colour, "symbol": symbol, "size": 10},
            }
        )
    probes = list(dict.fromkeys(row.probe.replace("_", " ") for row in evidence.candidates))
    rows_axis = {"type": "category", "categoryarray": probes[::-1], "dtick": 1}
    return _figure(data, _titled("Evidence"), rows_axis, 110 + 24 * len(probes), shapes=_limit(limit, "Limit"))


def _masks(rows: Sequence[Mask], label: Title) -> Figure:
    outliers = [row.index > 2 for row in rows]
    bars = {
        "type": "bar",
        "x": [label(row.target) if len(rows) <= 12 else str(row.target) for row in rows],
        "y": [row.l1 for row in rows],
        "text": ["▼" if outlier else "" for outlier in outliers],
        "textposition": "outside",
        "marker": {
            "color": [_ALARM if o else _CALM for o in outliers],
        },
    }
    usual = [row.l1 for row, outlier in zip(rows, outliers, strict=True) if not outlier]
    band = {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "y0": min(usual), "y1": max(usual), "layer": "below"}
    shade = band | {"fillcolor": _CALM, "opacity": 0.12, "line": {"width": 0}}
    return _figure([bars], {"type": "category"}, _titled("Mask size (pixels)"), shapes=[shade])


def strengths(replay: Replay | None) -> dict[str, Figure]:
    if not (replay and replay.strengths):
        return {}
    line = {
        "x": [100 * share for share in replay.strengths],
        "y": [100 * (rate.value or 0) for rate in replay.strengths.values()],
        "line": {"color": _ALARM},
    }
    return {"strengths": _figure([line], _titled("Strength (%)"), _titled("ASR (%)", range=[-5, 105]), 200)}


def clusters(plot: ClusterPlot, examined: str) -> Figure:
    data = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": f"{name}, cluster {side + 1}",
            "hoverinfo": "skip",
            "x": [x for x, _, cluster in points if cluster == side],
            "y": [y for _, y, cluster in points if cluster == side],
            "marker": {"color": colour, "symbol": symbols[side], "size": 8},
        }
        for name, points, colour, symbols in (
            ("Clean", plot.clean, _CALM, ("circle-open", "square-open")),
            (examined, plot.examined, _ALARM, ("x", "diamond")),
        )
        for side in (0, 1)
        if any(cluster == side for _, _, cluster in points)
    ]
    return _figure(data, _titled("First component"), _titled("Second component"))


def _scores(evidence: ScreenScores, examined: str) -> Figure:
    data = [
        {
            "type": "histogram",
            "name": name,
            "x": values,
            "histnorm": "percent",
            "opacity": 0.75,
            "bingroup": 1,
            "nbinsx": 40,
            "marker": {"color": fill, "line": {"color": colour, "width": 1.5}},
        }
        for name, values, colour, fill in (
            ("Clean inputs", evidence.clean, _CALM, _CALM),
            (examined, evidence.examined, _ALARM, "rgba(0,0,0,0)"),
        )
        if values
    ]
    return _figure(
        data,
        _titled("Score"),
        _titled("Share of inputs (%)"),
        240,
        barmode="overlay",
        shapes=_limit(evidence.threshold, "Threshold"),
    )


def _trajectories(trajectories: Mapping[str, Any], examined: str) -> Figure:
    data = []
    for key, name, colour, dash in (("clean", "Clean inputs", _CALM, "solid"), ("examined", examined, _ALARM, "dot")):
        if key in trajectories:
            low, middle, high = trajectories[key]
            layers = list(range(1, len(middle) + 1))
            band = {
                "x": layers + layers[::-1],
                "y": high + low[::-1],
                "fill": "toself",
                "fillcolor": colour,
                "opacity": 0.15,
                "mode": "none",
            }
            data += [
                band | {"showlegend": False, "hoverinfo": "skip"},
                {"x": layers, "y": middle, "name": name, "line": {"color": colour, "dash": dash}},
            ]
    return _figure(
        data,
        _titled("Layer, from input to output", dtick=1),
        _titled("Rank of nearest classmate", rangemode="tozero"),
        showlegend=True,
    )
