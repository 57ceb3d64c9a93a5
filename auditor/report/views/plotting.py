"""Plotly figures, as plain dictionaries. Series differ in shape as well as in colour."""

import html
import re
from collections.abc import Sequence
from typing import Any

Figure = dict[str, Any]
Point = tuple[float, float | str, str]  # x, y, and what its hover says
CALM, ALARM, FAINT, INK = "#3b6ea5", "#c2410c", "#6b7280", "#1f2937"
ALARMING = {"color": ALARM, "symbol": "diamond"}  # only for what the sentence beside the chart counts
ORDINARY = {"color": CALM, "symbol": "circle-open"}
UNREMARKABLE = {"color": FAINT, "symbol": "square-open"}
_LINE = 25  # characters
_FRAME_HEIGHT = 120  # for the buttons, the axis and the legend


def figure(data: list[Figure], x: Figure, y: Figure, height: int, shapes: Sequence[Figure] = ()) -> Figure:
    axis = {"automargin": True, "gridcolor": "#e5e7eb", "zeroline": False}
    layout = {
        "height": height + _FRAME_HEIGHT,
        "margin": {"l": 8, "r": 12, "t": 26, "b": 8},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
        "showlegend": True,
        "legend": {"orientation": "h", "xref": "container", "x": 0, "yref": "container", "y": 0, "yanchor": "bottom"},
        "hovermode": "closest",
        "barmode": "overlay",
        "xaxis": axis | x,
        "yaxis": axis | y,
        "shapes": list(shapes),
    }
    return {"data": [trace for trace in data if trace["x"]], "layout": layout}


def axis(title: str, **options: Any) -> Figure:
    return {"title": {"text": title, "standoff": 6}, **options}


def rows_axis(labels: Sequence[str]) -> Figure:
    """Row n lies at y = n, and the first is on top. Labels need not differ."""
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": ["<br>".join(map(plain, _lines(label))) + " " for label in labels],
        "range": [len(labels) - 0.4, -0.6],
        "fixedrange": True,
    }


def marks(name: str, points: Sequence[Point], style: Figure) -> Figure:
    return _trace(name, points) | {"type": "scatter", "mode": "markers", "marker": style | {"size": 8}}


def bars(name: str, points: Sequence[Point], colour: str) -> Figure:
    fill = {"color": colour, "pattern": {"shape": "/" if colour == ALARM else "", "solidity": 0.8}}
    return _trace(name, points) | {"type": "bar", "orientation": "h", "width": 0.7, "marker": fill}


def line(name: str, points: Sequence[Point], colour: str, dash: str = "solid") -> Figure:
    return _trace(name, points) | {"type": "scatter", "mode": "lines+markers", "line": {"color": colour, "dash": dash}}


def limit(x: float | None, name: str, dash: str = "dash") -> list[Figure]:
    """An upright line, if there is anywhere to draw it."""
    place = {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1}
    style = {"line": {"dash": dash, "width": 1.5, "color": INK}, "showlegend": True, "name": name}
    return [] if x is None else [place | style]


def plain(text: str) -> str:
    """Plotly reads its labels as markup."""
    return html.escape(text, quote=False)


def _trace(name: str, points: Sequence[Point]) -> Figure:
    x, y, hovers = ([point[n] for point in points] for n in range(3))
    return {
        "name": plain(name),
        "x": x,
        "y": y,
        "hovertext": [plain(str(text)) for text in hovers],
        "hoverinfo": "text",
    }


def _lines(label: str) -> list[str]:
    """At most two, narrow enough to leave a chart room on a phone. A name wraps at its joints."""
    lines = [""]
    for word in re.findall(rf"[^ _./]{{1,{_LINE}}}[ _./]*", label):
        if lines[-1] and len(lines[-1] + word.rstrip()) > _LINE:
            lines.append("")
        lines[-1] += word
    return lines if len(lines) <= 2 else [lines[0], f"{lines[1].rstrip()}…"]
