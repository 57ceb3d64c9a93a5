"""The pieces that pages are made of."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

MOST_ROWS = 50


@dataclass(frozen=True)
class Badge:
    tone: str  # a class of the style sheet
    label: str


@dataclass(frozen=True)
class Fact:
    name: str
    value: str
    is_code: bool = False


@dataclass(frozen=True)
class Picture:
    source: str  # a data URI
    caption: str


@dataclass(frozen=True)
class Table:
    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str | None = None
    stressed: Collection[int] = ()  # positions of rows

    @classmethod
    def shortened(cls, title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
        every = list(rows)
        return cls(title, head, every[:MOST_ROWS], left_out(MOST_ROWS, len(every)))


@dataclass(frozen=True)
class Names:
    """Files, each with a remark or an empty string."""

    heading: str
    entries: Sequence[tuple[str, str]]
    note: str | None

    @classmethod
    def of(cls, heading: str, names: Sequence[str] | Mapping[str, str], most: int = 1000) -> Names | None:
        entries = list(names.items()) if isinstance(names, Mapping) else [(name, "") for name in names]
        return cls(f"{heading} ({len(entries):,})", entries[:most], left_out(most, len(entries))) if entries else None


@dataclass(frozen=True)
class Chart:
    """It cannot be made without the table that stands in for it when scripts are off."""

    name: str
    figure: Mapping[str, Any]  # for Plotly
    table: Table
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class Shown:
    """One check's evidence. Each type adds what its own template lays out."""

    says: Sequence[str]
    badge: Badge | None = None  # takes the place of "passed", where that would contradict the chart


def left_out(shown: int, total: int) -> str | None:
    return f"These are the first {shown:,} of {total:,}. The JSON result has them all." if total > shown else None
