"""The HTML reports: one offline file each."""

import base64
import functools
import gzip
import os
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from plotly.offline import get_plotlyjs

from auditor.core.files import short_name, write_text
from auditor.report import charts
from auditor.report.sharing import Data, why, without_samples

if TYPE_CHECKING:
    from auditor.core.results import AuditResult

_EXAMPLE_BYTES = 600_000  # beside the charting library, this keeps a report under 3 MB


def write_report(result: "AuditResult", path: str | os.PathLike[str], *, images: bool = True) -> None:
    write_text(Path(path), scan_report(result.to_dict() if images else without_samples(result.to_dict())))


def scan_report(result: Data) -> str:
    figures = charts.figures(result["checks"], _titles(result)) | charts.strengths(result["replay"])
    return _page("report.html", {**result, "findings": _within_budget(result["findings"])}, figures)


def replay_report(result: Data) -> str:
    return _page("replay.html", result, charts.strengths(result["replay"]))


def screen_report(summary: Data) -> str:
    figures = {"clusters": charts.clusters(summary["clusters"]["plot"], "Training set")} if summary["clusters"] else {}
    return _page("screen.html", summary, figures)


def index_page(results: Sequence[Data], links: Sequence[str]) -> str:
    entries = [{**result, "link": link, "why": why(result)[0]} for result, link in zip(results, links, strict=True)]
    return _render("index.html", entries=entries, figures={})


def _within_budget(findings: Sequence[Data]) -> list[Data]:
    """Every finding gets its first example before any gets a second."""
    counts, room = [0] * len(findings), _EXAMPLE_BYTES
    for _, number, example in sorted((k, n, e) for n, f in enumerate(findings) for k, e in enumerate(f["examples"])):
        room -= len(str(example))
        counts[number] += room >= 0
    return [{**f, "examples": f["examples"][:count]} for f, count in zip(findings, counts, strict=True)]


def _titles(result: Data) -> charts.Title:
    return functools.partial(_class_title, result["inputs"]["class_names"])


def _class_title(names: Mapping[str, str], index: int | str | None) -> str:
    if index is None:
        return "each class to another"
    return f"{index}: {names[str(index)]}" if str(index) in names else f"class {index}"


def _percent(rate: float, digits: int = 1) -> str:
    return f"{rate:.{digits}%}"


@functools.cache
def _packed_plotly() -> str:
    """Compressed, it is a third of the size. The page unpacks it."""
    return base64.b64encode(gzip.compress(get_plotlyjs().encode(), 6, mtime=0)).decode()


def _page(template: str, result: Data, figures: Mapping[str, charts.Figure]) -> str:
    return _render(template, result=result, title=_titles(result), figures=figures, noun=result["inputs"]["medium"])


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
