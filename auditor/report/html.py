"""The HTML reports: one offline file each."""

import base64
import functools
import gzip
import os
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import jinja2
from plotly.offline import get_plotlyjs

from auditor.files import write_text
from auditor.report import charts

if TYPE_CHECKING:
    from auditor.results import AuditResult

Data = Mapping[str, Any]


def write_report(result: "AuditResult", path: str | os.PathLike[str]) -> None:
    write_text(Path(path), scan_report(result.to_dict()))


def scan_report(result: Data) -> str:
    title = functools.partial(_class_title, result["inputs"]["class_names"])
    return _render("report.html", result=result, title=title, figures=charts.figures(result["checks"], title))


def screen_report(summary: Data) -> str:
    title = functools.partial(_class_title, summary["inputs"]["class_names"])
    figures = {"clusters": charts.clusters(summary["clusters"]["plot"], "Training set")} if summary["clusters"] else {}
    return _render("screen.html", result=summary, title=title, figures=figures)


def index_page(entries: Sequence[Data]) -> str:
    return _render("index.html", entries=entries, figures={})


def _class_title(names: Mapping[str, str], index: int | str | None) -> str:
    if index is None:
        return "each class to another"
    return f"{index}: {names[str(index)]}" if str(index) in names else f"class {index}"


def _file_name(path: str) -> str:
    """Reports are passed around, so they name no folder."""
    return path if path.startswith("hf://") else PurePath(path).name


def _percent(rate: float, digits: int = 1) -> str:
    return f"{rate:.{digits}%}"


@functools.cache
def _packed_plotly() -> str:
    """Compressed, it is a third of the size. The page unpacks it."""
    return base64.b64encode(gzip.compress(get_plotlyjs().encode(), 6, mtime=0)).decode()


def _render(template: str, **values: Any) -> str:
    folder = resources.files("auditor.templates")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text(encoding="utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"file_name": _file_name, "percent": _percent}
    return environment.get_template(template).render(**values, plotly=_packed_plotly)
