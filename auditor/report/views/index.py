"""The page that leads to the reports of several models."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from auditor.core.files import short_name
from auditor.core.results import AuditResult, Result
from auditor.report.sharing import waivers_of, why
from auditor.report.views.blocks import Badge
from auditor.report.views.words import verdict_badge

_WORST_FIRST = ("backdoored", "suspicious", None, "inconclusive", "no_backdoor_found")  # as the exit codes rank


@dataclass(frozen=True)
class Entry:
    name: str
    badge: Badge
    why: str
    waivers: Sequence[str]
    link: str | None = None
    short_hash: str | None = None


@dataclass(frozen=True)
class Index:
    dates: str
    tally: Sequence[tuple[Badge, int]]
    entries: Sequence[Entry]


def index(results: Sequence[Result], links: Sequence[str]) -> Index:
    entries = [_entry(*pair) for pair in sorted(zip(results, links, strict=True), key=lambda pair: _rank(pair[0]))]
    days = sorted({result.run.date[:10] for result in results if isinstance(result, AuditResult)})
    dates = " to ".join(dict.fromkeys(days[:1] + days[-1:]))  # a cached result may be older than the rest
    return Index(dates, list(Counter(entry.badge for entry in entries).items()), entries)


def _rank(result: Result) -> tuple[int, float]:
    return _WORST_FIRST.index(result.verdict), -result.score if isinstance(result, AuditResult) else 0


def _entry(result: Result, link: str) -> Entry:
    waivers = waivers_of(result)
    report = (link, result.model.sha256[:8]) if isinstance(result, AuditResult) else ()
    return Entry(short_name(result.model.path), verdict_badge(result.verdict), why(result)[0], waivers, *report)
