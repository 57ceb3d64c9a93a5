"""The files that reading a sample set may read: what a cache must hash, and what no output may replace."""

import contextlib
import re
from pathlib import Path

from auditor.core.errors import InputError
from auditor.core.text import decode_text
from auditor.data.array_files import npy_pair
from auditor.data.folders import from_table
from auditor.data.label_files import READ_SUFFIXES, candidates, is_list, is_own_result
from auditor.data.label_tables import cell_name, image_column, is_image_name
from auditor.data.listing import Files, in_folder, opener_of, read_bytes, suffix
from auditor.data.sources import images_among
from auditor.data.tables import Table, read_table
from auditor.data.texts import find_text_header, text_columns

_TOP_ROWS = 50
_TOP_CHARACTERS = 100_000
_IMAGE_HEADER = re.compile(r"(image|img|photo|picture)(_?(id|name|file|path))?")
_NAMES_AN_IMAGE = re.compile(r"\.(png|jpe?g|jfif|webp|avif|bmp|gif|tiff?|p[pg]m)\b", re.IGNORECASE)


def set_files(path: Path) -> list[Path]:
    """Sorted. A set that cannot be read gives what is known of it, and leaves the complaint to the reader."""
    if path.is_dir():
        return sorted(path / name for name in _of_folder(in_folder(path)))
    if not path.is_file():
        return []
    if suffix(path.name) == ".npy":
        return sorted(npy_pair(path))
    if suffix(path.name) in READ_SUFFIXES:
        with contextlib.suppress(InputError):
            return sorted([path, *_named_images(path)])
    return [path]


def _of_folder(files: Files) -> list[str]:
    images = images_among(files)
    if not images:
        return [name for name in files if suffix(name) in (".parquet", ".npy")]
    return images + [name for name in candidates(files, images) if not _holds_own_result(name, files)]


def _holds_own_result(name: str, files: Files) -> bool:
    try:
        return suffix(name) != ".parquet" and is_own_result(name, read_bytes(name, files[name]))
    except InputError:
        return False


def _named_images(path: Path) -> list[Path]:
    data = read_bytes(path.name, opener_of(path))
    if not _is_about_images(path.name, data):
        return []
    files = in_folder(path.parent)
    images = images_among(files)
    return [path.parent / s.name for s in from_table(path.name, data, files, images).samples] if images else []


def _is_about_images(name: str, data: bytes) -> bool:
    """Its folder may be a home folder, so the table alone must tell."""
    if suffix(name) != ".txt":
        return _has_image_names(read_table(name, data, find_text_header))
    top = [line for line in decode_text(name, data)[:_TOP_CHARACTERS].splitlines() if line.strip()][:_TOP_ROWS]
    return is_list(name) or 2 * sum(map(_is_label_row, top)) > len(top)


def _is_label_row(line: str) -> bool:
    """A file name, or an id with a label and perhaps a box. A sentence has more words."""
    cells = re.split(r"[\s,;|]+", line.strip())
    is_short = len(cells) > 1 and sum(not re.fullmatch(r"[\d.-]+", cell) for cell in cells) <= 2
    return bool(_NAMES_AN_IMAGE.search(line)) or (is_short and bool(re.search(r"[\d_]", line)))


def _has_image_names(table: Table) -> bool:
    if image_column(table):
        return False
    tops = [[cell_name(cell) for cell in column.cells[:_TOP_ROWS]] for column in table.columns]
    if any(2 * sum(is_image_name(name) and "://" not in name for name in top) > len(top) for top in tops):
        return True
    if text_columns([column.title for column in table.columns]):
        return any(_IMAGE_HEADER.fullmatch(column.key) for column in table.columns)
    # Without an extension, an image goes by an id: one word that no other row has.
    has_ids = any(len(set(top)) == len(top) and all(len(name.split()) == 1 for name in top) for top in tops)
    has_prose = any(2 * sum(len(name.split()) > 4 for name in top) > len(top) for top in tops)
    return has_ids and not has_prose and len(tops) > 1
