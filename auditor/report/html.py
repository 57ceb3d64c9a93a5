"""The HTML reports: one offline file each."""

import base64
import functools
import gzip
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from auditor.core.files import short_name
from auditor.core.outputs import HTML, write_text
from auditor.core.pages import ReplayResult, ScreenResult
from auditor.core.results import AuditResult, Finding, Result
from auditor.report import charts
from auditor.report.sharing import why

_EXAMPLE_BYTES = 600_000  # beside the charting library, this keeps a report under 3 MB


def write_report(result: AuditResult, path: str | os.PathLike[str], images: bool = True) -> None:
    write_text(Path(path), scan_report(result if images else result.without_samples()), HTML)


def scan_report(result: AuditResult) -> str:
    figures = charts.figures(result.checks, result.inputs.title) | charts.strengths(result.replay)
    return _page("report.html", replace(result, findings=_within_budget(result.findings)), figures)


def replay_report(result: ReplayResult) -> str:
    return _page("replay.html", result, charts.strengths(result.replay))


def screen_report(result: ScreenResult) -> str:
    figures = {"clusters": charts.clusters(result.clusters.plot, "Training set")} if result.clusters else {}
    return _page("screen.html", result, figures)


def index_page(results: Sequence[Result], links: Sequence[str]) -> str:
    entries = [
        {**vars(result), "link": link, "why": why(result)[0]} for result, link in zip(results, links, strict=True)
    ]
    return _render("index.html", entries=entries, figures={})


def _within_budget(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Every finding gets its first example before any gets a second."""
    counts, room = [0] * len(findings), _EXAMPLE_BYTES
    for _, number, size in sorted(
        (k, n, len(str(e))) for n, f in enumerate(findings) for k, e in enumerate(f.examples)
    ):
        room -= size
        counts[number] += room >= 0
    return tuple(replace(f, examples=f.examples[:count]) for f, count in zip(findings, counts, strict=True))


def _percent(rate: float, digits: int = 1) -> str:
    return f"{rate:.{digits}%}"


@functools.cache
def _packed_plotly() -> str:
    """Compressed, it is a third of the size. The page unpacks it."""
    return base64.b64encode(gzip.compress(get_plotlyjs().encode(), 6, mtime=0)).decode()


def _page(
    template: str, result: AuditResult | ReplayResult | ScreenResult, figures: Mapping[str, charts.Figure]
) -> str:
    return _render(template, result=result, title=result.inputs.title, figures=figures, noun=result.inputs.medium)


def _render(template: str, **values: Any) -> str:
    folder = resources.files("auditor.templates")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text(encoding="utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"file_name": short_name, "percent": _percent}
    environment.globals |= values  # so that imported macros see them too
    return environment.get_template(template).render(plotly=_packed_plotly)
