"""A table about images: its rows name image files, or hold the images themselves."""

import io
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.data.columns import cell_text, guessed_labels, stated_labels
from auditor.data.images import SUFFIXES, Pixels, load
from auditor.data.samples import Labels, SampleSet, Truth, sample_set
from auditor.data.tables import Column, Start, Table, read_table

_ENDINGS = tuple(SUFFIXES)
_DEEPEST = 16  # levels of a path that are compared


@dataclass(frozen=True)
class LabelTable:
    name: str
    truths: dict[str, Truth]  # by image, for each one that a row names
    missing: list[str]  # named by a row, but not there
    stated: bool  # a header says which column holds the labels
    class_names: tuple[str, ...] | None
    notes: Sequence[str]

    @property
    def has_labels(self) -> bool:
        return any(truth is not None for truth in self.truths.values())


class Finder:
    """Finds an image by the end of its path, with or without the extension, in any case."""

    def __init__(self, images: Collection[str]) -> None:
        self._images = set(images)
        self._endings: dict[str, list[str]] = defaultdict(list)
        for image in images:
            parts = _folded(image).split("/")
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                self._endings[ending].append(image)
                self._endings[ending.rpartition(".")[0]].append(image)

    def find(self, cell: str, table: str = "") -> list[str]:
        """Of several images, a table means the one beside it, or in the folder of its own name: train.csv, train/."""
        folder = posixpath.dirname(table)
        if (beside := posixpath.join(folder, cell)) in self._images:
            return [beside]
        parts = _folded(cell).split("/")[-_DEEPEST:]
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        found = next((self._endings[ending] for ending in endings if ending in self._endings), [])
        for home in (posixpath.splitext(table)[0], folder) if len(found) > 1 else ():
            if near := [image for image in found if image.startswith(f"{home}/")]:
                return near
        return found

    def evidence(self, cell: str) -> int:
        """Where images are named 0.png, 1.png and so on, a full name outranks a row number."""
        return 2 * is_image_name(cell) + bool(self.find(cell))

    def find_start(self, rows: list[list[str]]) -> Start | None:
        """The separator and the header show in the column that names the images, which leaves nothing to guess."""
        fits: Counter[int] = Counter()
        for place, cell, split in {
            (n, cell, len(row) > 1) for row in rows for n, cell in enumerate(row[: limits.TABLE_COLUMNS])
        }:
            fits[place] += self.evidence(cell) * (2 if split else 1)
        place = max(sorted(fits), key=fits.__getitem__, default=0)
        if not fits[place]:
            return None
        names = ["".join(row[place : place + 1]) for row in rows]
        first = next(n for n, name in enumerate(names) if self.evidence(name))
        # Ids of images that are not there come after the header too.
        while first and re.fullmatch(r"\S*\d\S*", names[first - 1][:200]) and len(rows[first - 1]) == len(rows[first]):
            first -= 1
        return Start(fits[place], first)


def is_image_name(cell: str) -> bool:
    return cell.lower().endswith(_ENDINGS)


def read_label_table(name: str, data: bytes, finder: Finder) -> LabelTable | None:
    """None if no row names one of the images."""
    table = read_table(name, data, finder.find_start, spaces=True)
    if not table.columns:
        return None
    column = _name_column(table, finder)
    cells = [cell_name(cell) for cell in column.cells]
    matches = {cell: finder.find(cell, name) for cell in dict.fromkeys(cells) if cell}
    for cell, found in matches.items():
        if len(found) > 1:
            raise InputError(f"{name}: {cell!r} could be {found[0]} or {found[1]}: give its folder and extension")
    rows = [n for n, cell in enumerate(cells) if matches.get(cell)]
    if not rows:
        return None
    others = [replace(other, cells=[other.cells[n] for n in rows]) for other in table.columns if other is not column]
    stated = stated_labels(name, others)
    labels = stated or guessed_labels(name, others) or Labels([None] * len(rows))
    truths = _by_image(name, [matches[cells[n]][0] for n in rows], labels.truths)
    with_suffix = is_image_name(cells[rows[0]])  # then a row without one is a total or a remark
    missing = [cell for cell, found in matches.items() if not found and (is_image_name(cell) or not with_suffix)]
    return LabelTable(name, truths, missing, bool(stated), labels.class_names, labels.notes)


def image_column(table: Table) -> Column | None:
    """The column of a Parquet file that holds the images themselves."""
    found = [column for column in table.columns if any(map(_image_bytes, column.cells))]
    return min(found, key=lambda column: column.key not in ("image", "img"), default=None)


def embedded_set(table: Table) -> SampleSet:
    column = image_column(table)
    if column is None:
        raise InputError(f"{table.name} holds no images, and none lie beside it")
    others = [other for other in table.columns if not any(map(_image_bytes, other.cells))]
    labels = stated_labels(table.name, others) or guessed_labels(table.name, others)
    pixels = Pixels([partial(load, partial(io.BytesIO, _image_bytes(cell))) for cell in column.cells])
    names = [f"{table.name}:{line}" for line in table.row_lines]
    return sample_set(table.name, names, pixels.readers(), labels or Labels([None] * len(names)))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).replace("\\", "/").casefold()


def _image_bytes(cell: Any) -> bytes:
    """Hugging Face keeps an image as its bytes and its path, either of which may be missing."""
    value = cell.get("bytes") if isinstance(cell, dict) else cell
    return value if isinstance(value, bytes) else b""


def cell_name(cell: Any) -> str:
    value = cell.get("path") if isinstance(cell, dict) else cell
    return cell_text(value) if isinstance(value, str | int | float) else ""


def _name_column(table: Table, finder: Finder) -> Column:
    return max(table.columns, key=lambda column: sum(map(finder.evidence, set(map(cell_name, column.cells)))))


def _by_image(name: str, images: list[str], truths: Sequence[Truth]) -> dict[str, Truth]:
    """An image may have several rows, as it has several boxes."""
    found: dict[str, Truth] = {}
    for image, truth in zip(images, truths, strict=True):
        earlier = found.get(image)
        if None not in (earlier, truth) and earlier != truth:
            raise InputError(f"{name} gives {image} two labels, {earlier!r} and {truth!r}")
        found[image] = earlier if truth is None else truth
    return found
