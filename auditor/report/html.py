"""The HTML reports: one offline file each."""

import base64
import functools
import gzip
import os
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from auditor.core.files import short_name
from auditor.core.outputs import HTML, write_text
from auditor.core.pages import ReplayResult, ScreenResult
from auditor.core.results import AuditResult, Result
from auditor.core.sentences import counted
from auditor.report.views.appendix import appendix
from auditor.report.views.checks import groups
from auditor.report.views.findings import shown_findings
from auditor.report.views.index import index
from auditor.report.views.replay import replay_page, shown_replay
from auditor.report.views.screen import screen_page
from auditor.report.views.summary import summary
from auditor.report.views.words import Words

_CHART = '<div class="plot"'  # users' text is escaped, so only a template can have written this


def write_report(result: AuditResult, path: str | os.PathLike[str], images: bool = True) -> None:
    write_text(Path(path), scan_report(result if images else result.without_samples()), HTML)


def scan_report(result: AuditResult, index_name: str | None = None) -> str:
    """`index_name` is the file, beside this one, that lists it among other models."""
    first, replay = summary(result), result.replay and shown_replay(result.replay, Words(result.inputs))
    parts = {"findings": shown_findings(result), "replay": replay, "groups": groups(result)}
    return _about(result, "report.html", first.title, summary=first, index_name=index_name, **parts)


def replay_report(result: ReplayResult) -> str:
    return _about(result, "replay.html", "Replay of a trigger", page=replay_page(result))


def screen_report(result: ScreenResult) -> str:
    return _about(result, "screen.html", "Screened inputs", page=screen_page(result))


def index_page(results: Sequence[Result], links: Sequence[str]) -> str:
    title = f"Backdoor audit of {counted(len(results), 'model')}"
    return _page(title, _render("index.html", title=title, page=index(results, links)))


def notebook_view(result: AuditResult) -> str:
    """A fragment with no script, whose styles reach nothing else in the notebook."""
    return _render("notebook.html", summary=summary(result), groups=groups(result), noun=result.inputs.medium)


def _about(result: AuditResult | ReplayResult | ScreenResult, template: str, title: str, **values: Any) -> str:
    name = short_name(result.model.path)
    shared = {"model_name": name, "date": result.run.date[:10], "noun": result.inputs.medium}
    return _page(f"{title}: {name}", _render(template, result=result, appendix=appendix(result), **shared, **values))


def _page(title: str, content: str) -> str:
    return _render("base.html", title=title, content=Markup(content), plotly=_CHART in content and _packed_plotly())


@functools.cache
def _packed_plotly() -> str:
    """Compressed, it is a third of the size. The page unpacks it."""
    return base64.b64encode(gzip.compress(get_plotlyjs().encode(), 6, mtime=0)).decode()


def _wrapping(text: str) -> Markup:
    """On a phone, a long name wraps at its joints and not inside a word, and an option keeps its two hyphens."""
    whole, parts = Markup('<span class="whole">%s</span>'), re.split(r"(?<!\S)(--[a-z-]{1,20})", text)
    jointed = (Markup("<wbr>").join(re.split(r"(?<=[_/.])(?=[A-Za-z]{4})", part)) for part in parts)
    return Markup().join(whole % part if n % 2 else part for n, part in enumerate(jointed))


@functools.cache
def _environment() -> jinja2.Environment:
    folder = resources.files("auditor.templates")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text(encoding="utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["wrapping"] = _wrapping
    return environment


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
