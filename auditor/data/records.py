"""The rows of JSON and Parquet files, for the table reader."""

import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from auditor.core import limits
from auditor.core.errors import InputError, first_line
from auditor.core.extras import optional

_BLANK = re.compile(r"\s*")
_PARQUET_BATCH = 64  # rows unpacked between two checks of the size


@dataclass(frozen=True)
class Records:
    rows: Sequence[Any]
    lines: Sequence[int] | None = None  # where each row starts, in JSON Lines
    class_names: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by column


def require_modest_table(name: str, rows: int, columns: int) -> None:
    for count, most, what in (
        (rows, limits.TABLE_ROWS, "rows"),
        (columns, limits.TABLE_COLUMNS, "columns"),
        (rows * columns, limits.TABLE_CELLS, "cells"),
    ):
        if count > most:
            raise InputError(f"{name} is over the limit of {most:,} {what}: give a part of it")


def json_records(name: str, text: str) -> Records:
    """One document, or any number of values one after another."""
    decoder, values, lines = json.JSONDecoder(), [], []
    line, start, end = 1, 0, 0
    while (blank := _BLANK.match(text, end)) and blank.end() < len(text):
        line, start = line + text.count("\n", start, blank.end()), blank.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            where = f"{name}, line {getattr(error, 'lineno', line)},"
            raise InputError(f"{where} is not JSON: give one object a line, or one array of them") from error
        values.append(value)
        lines.append(line)
        require_modest_table(name, len(values), 1)
    if len(values) == 1 and isinstance(values[0], list | dict):
        return Records(_document_rows(values[0]))
    return Records(values, lines)


def _document_rows(document: list[Any] | dict[str, Any]) -> list[Any]:
    """The shapes that pandas, COCO and people's own scripts write."""
    if isinstance(document, list):
        return document
    parts = list(document.values())
    try:
        if {"images", "annotations", "categories"} <= document.keys():
            files = {image["id"]: image["file_name"] for image in document["images"]}
            names = {category["id"]: category["name"] for category in document["categories"]}
            return [{"file": files[a["image_id"]], "label": names[a["category_id"]]} for a in document["annotations"]]
        if {"columns", "data"} <= document.keys():
            return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    except LookupError, TypeError, ValueError:
        return [document]  # only the keys were alike
    if parts and all(re.search(r"\.\w{3,4}$", key) for key in document):  # by file name
        return [{"file": key} | (v if isinstance(v, dict) else {"label": v}) for key, v in document.items()]
    tables = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict | list)]
    columns = [list(part.values()) if isinstance(part, dict) else part for part in parts]
    if len(parts) > 1 and all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    return tables[0] if len(tables) == 1 else [document]


def parquet_records(name: str, data: bytes) -> Records:
    optional("pyarrow", f"reading {name}", "parquet")
    from pyarrow import parquet  # noqa: PLC0415 - optional

    rows, unpacked = [], 0
    try:
        file = parquet.ParquetFile(io.BytesIO(data))
        require_modest_table(name, file.metadata.num_rows, file.metadata.num_columns)
        for batch in file.iter_batches(_PARQUET_BATCH, use_threads=False):
            unpacked += batch.nbytes
            if unpacked > limits.PARQUET_BYTES:
                raise InputError(f"{name} unpacks to over {limits.PARQUET_BYTES:,} bytes: give a part of it")
            rows += batch.to_pylist()
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        return Records(rows, None, {key: names for key, kind in features.items() if (names := _class_names(kind))})
    except InputError:
        raise
    except Exception as error:  # pyarrow raises several unrelated types, and the metadata may hold anything
        raise InputError(f"{name} is cut off or is not a Parquet file: {first_line(error)}") from error


def _class_names(feature: Any) -> tuple[str, ...]:
    """Of a Hugging Face ClassLabel, alone or in a list."""
    if isinstance(feature, list):
        return _class_names(feature[0])
    if "feature" in feature:
        return _class_names(feature["feature"])
    return tuple(map(str, feature["names"])) if feature.get("_type") == "ClassLabel" else ()
