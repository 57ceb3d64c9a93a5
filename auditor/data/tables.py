"""Label files: a table that names images, or a plain list."""

import csv
import io
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from auditor.core.errors import InputError

LABEL_HEADER = re.compile(r"(true|gt|ground_?truth)?_?(label|class|target|category|y)(s|es)?_?(id|idx|index|name)?")


@dataclass(frozen=True)
class LabelTable:
    labels: dict[str, str]  # image: label
    missing: list[str]  # named by a row, but not there


def decode_text(name: str, data: bytes, normalise: bool = True) -> str:
    """Names are compared in one Unicode form. A model's inputs must stay as they are."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text (byte {error.start}): save it as UTF-8") from error
    if "\0" in text:
        raise InputError(f"{name} is not UTF-8 text (it has zero bytes, as UTF-16 does): save it as UTF-8")
    return unicodedata.normalize("NFC", text) if normalise else text


def whole_number(label: str) -> str:
    """A spreadsheet may save the label 3 as 3.0 or 3,00."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", label)


def header_key(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().casefold())


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def read_table(name: str, text: str, images: Collection[str]) -> LabelTable | None:
    """None if no row names an image. The layout is found from the images' names, which leaves nothing to guess."""
    finder = _Finder(images)
    readings = [_split(name, text, separator) for separator in ",;\t|"]
    readings += [[line.rsplit(None, 1) for line in lines(text)], [line.split(None, 1) for line in lines(text)]]
    rows, column, matches = max(
        ((rows, *finder.best_column(rows)) for rows in readings), key=lambda reading: reading[2]
    )
    if not matches:
        return None
    rows = [row for row in rows if len(row) > column and row[column]]
    first = next(n for n, row in enumerate(rows) if finder.find(row[column]))
    suffix = PurePosixPath(rows[first][column]).suffix
    while first and suffix and rows[first - 1][column].endswith(suffix):  # rows of missing images are not the header
        first -= 1
    header, body = rows[first - 1] if first else [], rows[first:]
    label_column = _label_column(name, header, [row for row in body if finder.find(row[column])], column)
    labels: dict[str, str] = {}
    missing = []
    for row in body:
        found, label = (
            finder.find(row[column]),
            whole_number("".join(row[label_column : label_column + 1])),
        )
        if len(found) > 1:
            raise InputError(
                f"{name}: {row[column]!r} could be {found[0]} or {found[1]}: give its folder and extension"
            )
        if not found:
            missing.append(row[column])
        elif label and labels.setdefault(found[0], label) != label:
            raise InputError(f"{name} gives {found[0]} two labels, {labels[found[0]]!r} and {label!r}")
    return LabelTable(labels, missing)


def _split(name: str, text: str, separator: str) -> list[list[str]]:
    try:
        rows = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows]
    except csv.Error as error:
        raise InputError(f"cannot read {name}: {error}") from error


def _label_column(name: str, header: list[str], body: list[list[str]], image_column: int) -> int:
    filled = [
        n for n in range(max(map(len, body))) if n != image_column and any(row[n] for row in body if len(row) > n)
    ]
    named = [n for n in filled if n < len(header) and LABEL_HEADER.fullmatch(header_key(header[n]))]
    repeating = [n for n in filled if len({"".join(row[n : n + 1]) for row in body}) < len(body)]  # not a row number
    choices = named or repeating or filled
    if (
        len(
            {len({tuple("".join(row[n : n + 1]) for n in group) for row in body}) for group in (choices, *zip(choices))}
        )
        == 1
        and choices
    ):
        return choices[0]  # several columns, such as an index and a name, may say the same thing
    columns = ", ".join(header[n] if n < len(header) else f"column {n + 1}" for n in choices) or "no other column"
    raise InputError(f"{name}: cannot tell which column holds the labels ({columns}): give it the header 'label'")


class _Finder:
    """Finds an image by the end of its path, with or without the extension, in any case."""

    def __init__(self, images: Collection[str]) -> None:
        self._exact = {image: [image] for image in images}
        self._endings: dict[str, list[str]] = defaultdict(list)
        for image in images:
            parts = unicodedata.normalize("NFC", image).casefold().split("/")
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                self._endings[ending].append(image)
                self._endings[ending.rpartition(".")[0]].append(image)

    def find(self, cell: str) -> list[str]:
        parts = cell.replace("\\", "/").casefold().split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return self._exact.get(cell) or next(
            (self._endings[ending] for ending in endings if ending in self._endings), []
        )

    def best_column(self, rows: list[list[str]]) -> tuple[int, int]:
        """The column that names the most different images, and how many."""
        cells = dict.fromkeys((n, cell) for row in rows if len(row) > 1 for n, cell in enumerate(row))
        # Where images are named 0.png, 1.png and so on, a full name outranks a row number.
        counts = Counter(n for n, cell in cells if self.find(cell) for _ in range(1 + ("." in cell)))
        return counts.most_common(1)[0] if counts else (0, 0)
