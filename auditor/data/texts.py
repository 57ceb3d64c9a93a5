"""Sets of texts: CSV, TSV, JSON Lines or plain lines, with or without labels."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.data.samples import Sample, SampleSet
from auditor.data.tables import LABEL_HEADER, decode_text, header_key, whole_number

_TEXT_HEADER = re.compile(r"(text|sentence|review|comment|content|tweet|message|document|body|input)s?(_?text)?")
_SEPARATORS = "\t,;|"
_HEADER_ROWS = 5  # a title may stand above the header
_Row = tuple[int, str, str | None]  # its line, text and label


def open_texts(source: Any) -> SampleSet:
    """`source` is a path, a list of texts, or a pair of texts and labels."""
    if not isinstance(source, str | os.PathLike):
        paired = isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], str)
        texts, labels = source if paired else (source, [None] * len(source))
        if len(texts) != len(labels) or not all(isinstance(text, str) for text in texts):
            raise InputError("a text model needs a list of texts, or a pair of texts and as many labels")
        return _as_set("list", zip(range(len(texts)), texts, map(_label, labels), strict=True))
    path = Path(source)
    if not path.is_file():
        what = "is not a file of texts: give a .csv, .tsv, .jsonl or .txt" if path.exists() else "does not exist"
        raise InputError(f"{path} {what}")
    if path.stat().st_size > limits.FILE_BYTES:
        raise InputError(f"{path.name} is over the limit of {limits.FILE_BYTES:,} bytes")
    content, suffix = decode_text(path.name, path.read_bytes(), normalise=False), path.suffix.lower()
    # Not splitlines(): a text may hold U+2028 or a form feed.
    lines = [(n, line.strip()) for n, line in enumerate(io.StringIO(content, newline=None), 1) if line.strip()]
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _as_set(path.name, (_json_row(path.name, *line) for line in lines))
    if suffix in (".csv", ".tsv"):
        return _as_set(path.name, _table_rows(path.name, content))
    return _as_set(path.name, ((n, line, None) for n, line in lines))


def _as_set(name: str, rows: Iterable[_Row]) -> SampleSet:
    # JSON can hold half of a surrogate pair, which no tokenizer takes.
    samples = [
        Sample(f"{name}:{n}", label, partial(str, text.encode(errors="replace"), "utf-8")) for n, text, label in rows
    ]
    if not samples:
        raise InputError(f"{name} holds no texts")
    return SampleSet(name, samples)


def _label(value: Any) -> str | None:
    text = "" if value is None else str(value.item() if hasattr(value, "item") else value).strip()
    return None if text in ("", "-1", "nan") else whole_number(text)  # no label, to GLUE and pandas


def _columns(name: str, header: Sequence[str]) -> tuple[int, int | None] | None:
    """Where the text and the label are, if this is a header."""
    keys = [header_key(cell) for cell in header]
    texts = [n for n, key in enumerate(keys) if key == "text"] or [
        n for n, k in enumerate(keys) if _TEXT_HEADER.fullmatch(k)
    ]
    labels = [n for n, key in enumerate(keys) if key == "label"] or [
        n for n, key in enumerate(keys) if LABEL_HEADER.fullmatch(key) or key == "sentiment"
    ]
    for found, kind in ((texts, "text"), (labels, "label")):
        if texts and len(found) > 1:
            raise InputError(f"{name}: {' or '.join(header[n] for n in found)} could be the {kind}: name one '{kind}'")
    return (texts[0], labels[0] if labels else None) if texts else None


def _no_text_column(name: str, header: Sequence[str]) -> InputError:
    return InputError(f"{name} has no text column among {', '.join(cell[:30] for cell in header[:8])}: name one 'text'")


def _json_row(name: str, number: int, line: str) -> _Row:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}, line {number}, is not JSON: give one object a line") from error
    record = record if isinstance(record, dict) else {"text": record}
    values, columns = list(record.values()), _columns(name, list(record))
    if columns is None or not isinstance(values[columns[0]], str | None):
        raise _no_text_column(f"{name}, line {number},", list(record))
    return number, values[columns[0]] or "", None if columns[1] is None else _label(values[columns[1]])


def _table_rows(name: str, content: str) -> list[_Row]:
    """The separator is the one under which a header names the text."""
    csv.field_size_limit(limits.FILE_BYTES)
    top = [line for line in io.StringIO(content[:100_000], newline=None) if line.strip(f"{_SEPARATORS} \n")][
        :_HEADER_ROWS
    ]
    headers = [(next(csv.reader([line], delimiter=s, skipinitialspace=True)), s) for line in top for s in _SEPARATORS]
    found = [(header, separator, columns) for header, separator in headers if (columns := _columns(name, header))]
    if not found:
        raise _no_text_column(name, max((header for header, _ in headers[:4]), key=len, default=[]))
    header, separator, (text, label) = max(found, key=lambda reading: len(reading[0]))
    rows = _split(name, content, separator, header)
    if wide := [n for n, row in rows if any(row[len(header) :])]:
        raise InputError(f"{name}, line {wide[0]}, has more cells than the header: put the texts in quotes")
    padded = ((n, row + [""] * len(header)) for n, row in rows)
    return [(n, row[text].strip(), None if label is None else _label(row[label])) for n, row in padded]


def _split(name: str, content: str, separator: str, header: list[str]) -> list[tuple[int, list[str]]]:
    """The rows under the header. Most TSV files leave quotes bare, which shows as quoting that makes no sense."""
    for quote in ('"', None)[: 1 + (separator == "\t")]:
        lines = io.StringIO(content, newline=None)
        reader = csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True)
        try:
            rows = [(reader.line_num, row) for row in reader if any(cell.strip() for cell in row)]
        except csv.Error as error:
            fault = f"{name}, line {reader.line_num}: {error}"
            continue
        # An unclosed quote in such a file swallows the lines, and the tabs, that follow it.
        if quote is None or separator != "\t" or not any("\t" in c and "\n" in c for _, r in rows for c in r):
            return rows[next((n for n, (_, row) in enumerate(rows) if row == header), 0) + 1 :]
    raise InputError(fault)
