"""JSON and CSV outputs."""

import csv
import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from auditor.core.outputs import CSV, JSON, atomic
from auditor.core.pages import Row, ScreenResult

RowWriter = Callable[[Row], object]
CSV_COLUMNS = ("path", "prediction", "flagged", "score", "recovered_label", "orion", "ted", "label_confidence")


@contextmanager
def csv_rows(path: Path) -> Iterator[RowWriter]:
    with (
        atomic(path, CSV) as scratch,
        scratch.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(CSV_COLUMNS)

        def write(row: Row) -> None:
            cells = vars(row) | ({"prediction": "unreadable"} if row.error else {})
            writer.writerow(_cell(cells[column]) for column in CSV_COLUMNS)

        yield write


@contextmanager
def json_rows(path: Path, summary: Callable[[], ScreenResult]) -> Iterator[RowWriter]:
    """Rows are written as they come, then the summary's fields, so that memory does not grow with the inputs."""
    with atomic(path, JSON) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write('{"rows": [')
        separators = itertools.chain(["\n"], itertools.repeat(",\n"))
        yield lambda row: file.write(next(separators) + json.dumps(vars(row)))
        file.write("\n], " + json.dumps(summary().to_dict()).removeprefix("{") + "\n")


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.4f}"
    # A spreadsheet would run a name that starts like a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
