"""Sets of texts and of sentence pairs: tables, plain lines, or a Python list."""

import io
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from auditor.core.errors import InputError
from auditor.core.text import decode_text
from auditor.data.arrays import given_labels
from auditor.data.columns import stated_labels
from auditor.data.listing import in_folder, opener_of, read_bytes
from auditor.data.records import Records
from auditor.data.samples import Labels, SampleSet, sample_set
from auditor.data.shards import read_shards
from auditor.data.tables import TABLE_SUFFIXES, Column, Start, Table, from_records, header_key, read_table

Text = str | tuple[str, ...]

_TEXT_HEADER = re.compile(r"(text|sentence|review|comment|content|tweet|message|document|body|input)s?(_?text)?")
_PAIR_HEADERS = (  # without their underscores
    *((f"{word}{a}", f"{word}{b}") for word in ("sentence", "question", "text", "sent") for a, b in ("12", "ab")),
    ("premise", "hypothesis"),
    ("text", "textpair"),
    ("question", "sentence"),
    ("question", "passage"),
    ("query", "passage"),
    ("1string", "2string"),
)
_HEADER_ROWS = 10  # a title may stand above the header
_TOP_CHARACTERS = 100_000


def open_texts(source: Any) -> SampleSet:
    """`source` is a path, a list of texts, pairs or records, or a tuple of such a list and its labels."""
    if not isinstance(source, str | os.PathLike):
        return _from_objects(source)
    path = Path(source)
    if path.is_dir() and (shards := read_shards(in_folder(path), _from_table)):
        return replace(shards, name=path.resolve().name)
    if not path.is_file():
        what = "is not a file of texts: give a .csv, .tsv, .jsonl, .parquet or .txt"
        raise InputError(f"{path} {what if path.exists() else 'does not exist'}")
    data = read_bytes(path.name, opener_of(path))
    if path.suffix.lower() not in TABLE_SUFFIXES and not _is_tabular(text := decode_text(path.name, data)):
        lines = {n: line.strip() for n, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip()}
        return _as_set(path.name, lines.keys(), list(lines.values()), None)
    return _from_table(read_table(path.name, data, find_text_header))


def text_columns(titles: Sequence[str | None]) -> list[tuple[int, ...]]:
    """Each column, or pair of columns, that is headed as the text."""
    keys = [header_key(title or "") for title in titles]
    places = {key.replace("_", ""): n for n, key in enumerate(keys)}
    pairs: list[tuple[int, ...]] = [(places[a], places[b]) for a, b in _PAIR_HEADERS if a in places and b in places]
    exact: list[tuple[int, ...]] = [(n,) for n, key in enumerate(keys) if key == "text"]
    return pairs[:1] or exact or [(n,) for n, key in enumerate(keys) if _TEXT_HEADER.fullmatch(key)]


def find_text_header(rows: list[list[str]]) -> Start | None:
    """The widest row near the top that names the text."""
    starts = [Start(sum(map(bool, row)), n + 1) for n, row in enumerate(rows[:_HEADER_ROWS]) if text_columns(row)]
    return max(starts, key=lambda start: start.fit, default=None)


def _is_tabular(text: str) -> bool:
    """Excel's "Unicode Text" is a table in a .txt. A line of prose is no header, even if it starts with "Review,"."""
    first = next(io.StringIO(text[:_TOP_CHARACTERS].lstrip("\r\n"), newline=None), "")
    titles = re.split(r"[\t,;|]", first)
    return len(titles) > 1 and bool(text_columns(titles)) and ("\t" in first or "label" in map(header_key, titles))


def _from_objects(source: Any) -> SampleSet:
    paired = isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], str)
    items, labels = source if paired else (source, None)
    try:
        items = items.to_dict("records") if hasattr(items, "columns") else list(items)  # a DataFrame lists its header
    except TypeError as error:
        raise InputError("a text model needs a list of texts, or a pair of texts and as many labels") from error
    if items and labels is None and all(isinstance(item, dict) for item in items):
        return _from_table(from_records("list", Records(items, range(len(items)))))
    if labels is None and items and all(_is_two(item) and not isinstance(item[1], str) for item in items):
        items, labels = zip(*items, strict=True)
    if not all(isinstance(item, str) or (_is_two(item) and all(isinstance(t, str) for t in item)) for item in items):
        raise InputError("a text model needs a list of texts, or a pair of texts and as many labels")
    texts = [item if isinstance(item, str) else tuple(item) for item in items]
    return _as_set("list", range(len(texts)), texts, given_labels("list", labels, len(texts)))


def _is_two(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2


def _from_table(table: Table) -> SampleSet:
    if not table.columns:
        raise InputError(f"{table.name} holds no texts")
    chosen = _chosen_columns(table)
    others = [column for column in table.columns if column not in chosen]
    for column in others:
        if column.title is None and any(column.cells):
            line = next(line for line, cell in zip(table.row_lines, column.cells, strict=True) if cell)
            raise InputError(f"{table.name}, line {line}, has more cells than the header: put the texts in quotes")
    texts: list[Text] = []
    for line, *cells in zip(table.row_lines, *(column.cells for column in chosen), strict=True):
        if not all(isinstance(cell, str | None) for cell in cells):
            raise InputError(f"{table.name}, line {line}, has something else where its text should be")
        texts.append(tuple(cell or "" for cell in cells) if len(cells) > 1 else cells[0] or "")
    labels = stated_labels(table.name, others)
    if labels is None and (unused := [column.title for column in others if column.title]):
        note = f"No column of {table.name} gives labels. If one of {', '.join(unused[:8])} should, name it 'label'."
        labels = Labels([None] * len(texts), None, [note])
    return _as_set(table.name, table.row_lines, texts, labels)


def _chosen_columns(table: Table) -> list[Column]:
    titles = [column.title for column in table.columns]
    if titles == [None]:  # bare strings in JSON
        return table.columns
    found = text_columns(titles)
    if not found:
        listed = ", ".join((title or "")[:30] for title in titles[:8])
        raise InputError(f"{table.name} has no text column among {listed}: name one 'text'")
    if len(found) > 1:
        listed = " or ".join(str(titles[places[0]]) for places in found[:8])
        raise InputError(f"{table.name}: {listed} could be the text: name one 'text'")
    return [table.columns[n] for n in found[0]]


def _as_set(name: str, lines: Iterable[int], texts: list[Text], labels: Labels | None) -> SampleSet:
    if not texts:
        raise InputError(f"{name} holds no texts")
    readers = [partial(_encodable, text) for text in texts]
    return sample_set(name, [f"{name}:{line}" for line in lines], readers, labels or Labels([None] * len(texts)))


def _encodable(text: Text) -> Text:
    """JSON can hold half of a surrogate pair, which no tokenizer takes."""
    if isinstance(text, str):
        return text.encode(errors="replace").decode()
    return tuple(part.encode(errors="replace").decode() for part in text)
