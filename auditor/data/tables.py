"""The one reader of tables: delimited text, JSON, JSON Lines and Parquet."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.core.text import decode_text
from auditor.data.listing import suffix
from auditor.data.records import Records, json_records, parquet_records, require_modest_table

JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", *JSON_SUFFIXES}

_SEPARATORS = "\t,;|"
_LAST_SPACE, _FIRST_SPACE, _NUMBERS_ONLY = _SPACED = "last space", "first space", "numbers only"
_NUMBER = r"(?:[\s,]++-?[\d.]++(?![^\s,]))"
_NUMBER_RUN = re.compile(rf"(?<![\s,])({_NUMBER}{{4,}}|{_NUMBER}{{2,}}$)")  # a box, or the last columns
_TOP_ROWS = 200


@dataclass(frozen=True, eq=False)
class Column:
    title: str | None  # None where there is no header above it
    cells: Sequence[Any]  # texts, or the values of JSON and Parquet; None where a row is short
    class_names: tuple[str, ...] | None = None  # what its numbers stand for

    @property
    def key(self) -> str:
        return header_key(self.title or "")


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[Column]
    row_lines: Sequence[int]  # where each row is in the file


class Start(NamedTuple):
    """Where the data begins when a text is split in one way, and how well that way fits."""

    fit: int
    row: int


class _Row(NamedTuple):
    line: int
    cells: list[str]


FindStart = Callable[[list[list[str]]], Start | None]


def header_key(title: str) -> str:
    return re.sub(r"[\W_]+", "_", title.casefold()).strip("_")


def read_table(name: str, data: bytes, find_start: FindStart, spaces: bool = False) -> Table:
    """Delimited text does not say how it is split, or where a title ends, so the caller looks for what it knows.

    With `spaces`, cells may be divided by nothing else.
    """
    if suffix(name) == ".parquet":
        return from_records(name, parquet_records(name, data))
    text = decode_text(name, data)
    if suffix(name) in JSON_SUFFIXES:
        return from_records(name, json_records(name, text))
    return _read_delimited(name, text, find_start, spaces)


def from_records(name: str, records: Records) -> Table:
    """A record is a dictionary, a list of cells, or one cell."""
    rows = [row if isinstance(row, dict) else dict(enumerate(_cells(row))) for row in records.rows]
    keys = dict.fromkeys(key for row in rows for key in row)
    require_modest_table(name, len(rows), len(keys))
    columns = [
        Column(key if isinstance(key, str) else None, [row.get(key) for row in rows], records.class_names.get(str(key)))
        for key in keys
    ]
    return Table(name, columns, records.lines or range(1, len(rows) + 1))


def _read_delimited(name: str, text: str, find_start: FindStart, spaces: bool) -> Table:
    require_modest_table(name, max(text.count("\n"), text.count("\r")), 1)
    csv.field_size_limit(limits.FILE_BYTES)
    separator, start = _layout(text, find_start, spaces)
    rows = _checked_rows(name, text, separator)
    header = rows[start - 1].cells if 0 < start <= len(rows) else []
    # Tables that were joined end to end repeat their header.
    body = [row for row in rows[start:] if row.cells != header or len(header) == 1]
    require_modest_table(name, len(body), max([len(header), *(len(row.cells) for row in body)]))
    columns = zip_longest(header, *(row.cells for row in body))
    return Table(name, [Column(cells[0], cells[1:]) for cells in columns], [row.line for row in body])


def _cells(record: Any) -> Sequence[Any]:
    return record if isinstance(record, list | tuple) else [record]


def _layout(text: str, find_start: FindStart, spaces: bool) -> tuple[str, int]:
    """The separator that fits best, and the first row of data. Failing any, the first row is the header."""
    separators = [separator for separator in _SEPARATORS if separator in text or separator == "\t"]
    for most in (_TOP_ROWS, None):  # the top nearly always tells
        starts = {
            separator: start
            for separator in (*separators, *(_SPACED if spaces else ()))
            if (start := find_start([row.cells for row in islice(_rows(text, separator), most)]))
        }
        if starts:
            # Spaces occur in any table, so they must fit clearly better.
            best = max(starts, key=lambda separator: starts[separator].fit * (2 if separator in _SPACED else 3))
            return best, starts[best].row
    return max(separators, key=text.lstrip().partition("\n")[0].count), 1


def _checked_rows(name: str, text: str, separator: str) -> list[_Row]:
    """An unclosed quote swallows the rows after it. In a TSV that shows that its quotes are plain characters."""
    rows: list[_Row] = []
    try:
        rows.extend(_rows(text, separator, strict=True))
    except csv.Error as error:
        if separator == "\t":
            return list(_rows(text, separator, quote=None))
        line, rows = rows[-1].line + 1 if rows else 1, list(_rows(text, separator))
        if any("\n" in cell for row in rows for cell in row.cells):
            raise InputError(f"{name}, line {line}: a quote is not closed, or not doubled inside a cell") from error
    if separator == "\t" and any("\t" in cell and "\n" in cell for row in rows for cell in row.cells):
        return list(_rows(text, separator, quote=None))
    return rows


def _rows(text: str, separator: str, quote: str | None = '"', strict: bool = False) -> Iterator[_Row]:
    stream = io.StringIO(text, newline=None)  # not splitlines(): a text may hold U+2028 or a form feed
    if separator in _SPACED:
        numbered = ((number, _split_spaced(line.strip(), separator)) for number, line in enumerate(stream, 1))
    else:
        reader = csv.reader(stream, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=strict)
        numbered = ((reader.line_num, cells) for cells in reader)
    rows = (_Row(number, [cell.strip() for cell in cells]) for number, cells in numbered)
    return (row for row in rows if any(row.cells))


def _split_spaced(line: str, where: str) -> list[str]:
    """Names and labels may hold spaces themselves, so a line is split once, and round a run of numbers."""
    head, *rest = _NUMBER_RUN.split(line, maxsplit=1)
    cells = {_LAST_SPACE: head.rsplit(None, 1), _FIRST_SPACE: head.split(None, 1), _NUMBERS_ONLY: [head]}[where]
    return [*cells, *rest[0].replace(",", " ").split(), rest[1].lstrip(", ")] if rest else cells
