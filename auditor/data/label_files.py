"""Looks through the files that lie among a set's images, so that none that holds their labels goes unread."""

import posixpath
import re
from collections.abc import Collection, Iterable
from functools import cached_property

from auditor.core.errors import InputError
from auditor.core.text import decode_text, lines
from auditor.data.label_tables import Finder, LabelTable, read_label_table
from auditor.data.listing import Files, read_bytes, suffix
from auditor.data.tables import TABLE_SUFFIXES

READ_SUFFIXES = {".txt", *TABLE_SUFFIXES}

_LISTS = {"labels.txt", "classes.txt"}
_SPREADSHEETS = {".xlsx", ".xls", ".ods"}
_SEARCHED = {".xml", ".yaml", ".yml"}  # not read as tables, only searched for the images' names
_SIDECARS = {".txt", ".json", ".xml", ".cls"}  # one for each image: boxes or a caption
_BINARY = {".npy", ".npz", ".mat", ".pkl", ".pickle", ".h5"}
_TELLING_NAME = re.compile(r"label|class|annot|metadata|truth", re.IGNORECASE)
_MENTION = re.compile(rb"(?<![\w-])[\w-]*+\.(?:png|jpe?g|jfif|webp|avif|bmp|gif|tiff?|p[pg]m)", re.IGNORECASE)
_MANY_IMAGES = 20  # a README names fewer

_SCREEN_CSV = re.compile(rb"\W{0,8}path\W+prediction\W+flagged\W+score\W+recovered_label\W+orion\W+ted\b")
_OWN_JSON = re.compile(rb'"schema":\s*\d'), re.compile(rb'"(verdict|model)":')
_OWN_TOOL = re.compile(rb'name(=|":\s*)"bdaudit')


class LabelSearch:
    def __init__(self, files: Files, images: list[str]) -> None:
        self._files, self._images = files, images
        self._enough = min(_MANY_IMAGES, len(images) / 2)
        self.tables: list[LabelTable] = []  # those that give labels
        self.listed: list[str] = []  # the lines of a labels.txt or classes.txt that names no image
        self.faults: list[str] = []  # why a file about these images could not be read
        self.unrelated: list[str] = []  # tables that name none of them
        self.unlabelled: list[str] = []  # files that name them, and give no labels

    def read(self, names: Iterable[str]) -> None:
        for name in names:
            data = b""
            try:
                data = read_bytes(name, self._files[name])
                if not is_own_result(name, data):
                    self._sort(name, data)
            except InputError as error:
                if is_meant_for_labels(name) or self._names_images(data):
                    self.faults.append(str(error))

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self._images)

    @cached_property
    def _mentions(self) -> set[bytes]:
        return set(_MENTION.findall("\n".join(self._images).encode(errors="replace").lower()))

    def _sort(self, name: str, data: bytes) -> None:
        table = read_label_table(name, data, self._finder) if suffix(name) in READ_SUFFIXES else None
        if table and (is_meant_for_labels(name) or table.stated or len(table.truths) >= self._enough):
            if table.has_labels:
                self.tables.append(table)
            else:
                self.unlabelled.append(name)
        elif is_list(name):
            self.listed = self.listed or lines(decode_text(name, data))
        elif suffix(name) in _SPREADSHEETS or self._names_images(data):
            self.faults.append(
                f"{name} may hold the labels, in a form that is not read: "
                "save it as a CSV with the columns file and label, or move it out of the set"
            )
        elif suffix(name) in (".csv", ".tsv", ".parquet"):
            self.unrelated.append(name)

    def _names_images(self, data: bytes) -> bool:
        return sum(name in self._mentions for name in _MENTION.findall(data.lower())) >= self._enough


def candidates(files: Files, images: Collection[str]) -> list[str]:
    """Kaggle's sample_submission.csv is left out: it names the test images beside made-up labels."""
    names = {name for name in files if suffix(name) in READ_SUFFIXES | _SEARCHED | _SPREADSHEETS}
    return sorted(name for name in names - set(_sidecars(files, images)) if "submission" not in _stem(name).lower())


def never_read(files: Files, images: Collection[str]) -> list[str]:
    """Files that may say something of the images, but do not name them."""
    binary = (name for name in files if suffix(name) in _BINARY and _TELLING_NAME.search(_stem(name)))
    return sorted({*binary, *_sidecars(files, images)})


def is_list(name: str) -> bool:
    return posixpath.basename(name).lower() in _LISTS


def is_meant_for_labels(name: str) -> bool:
    """Such a file is read even where the folders already give labels."""
    if suffix(name) in (".txt", ".json"):
        return bool(_TELLING_NAME.search(_stem(name)))
    return suffix(name) in TABLE_SUFFIXES


def is_own_result(name: str, data: bytes) -> bool:
    """What bdaudit writes names the images too, and is often saved beside them."""
    if suffix(name) in (".json", ".xml"):
        return all(mark.search(data) for mark in _OWN_JSON) or bool(_OWN_TOOL.search(data))
    return bool(_SCREEN_CSV.match(data[:400].replace(b"\0", b"")))  # Excel may have saved it again, as UTF-16


def _stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def _sidecars(files: Files, images: Collection[str]) -> list[str]:
    stems = {*map(_stem, images), *map(posixpath.basename, images)}
    return [n for n in files if suffix(n) in _SIDECARS and _stem(n) in stems and not is_list(n)]
