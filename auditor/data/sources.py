"""Finds the images and labels in whatever a user calls a sample set."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from auditor.core.errors import InputError
from auditor.data.array_files import npy_pair, read_arrays
from auditor.data.folders import from_folder, from_table
from auditor.data.images import SUFFIXES
from auditor.data.label_files import READ_SUFFIXES
from auditor.data.label_tables import embedded_set, image_column
from auditor.data.listing import Files, in_archive, in_folder, opener_of, read_bytes, suffix
from auditor.data.objects import from_objects
from auditor.data.records import parquet_records
from auditor.data.samples import SampleSet
from auditor.data.shards import read_shards
from auditor.data.tables import from_records

_FIGURES = 10  # a data set's repository may hold a few pictures for its README


def open_samples(source: Any) -> SampleSet:
    """`source` is a path, an array, a Dataset, a DataLoader or a list, or a tuple of one of these and its labels."""
    if isinstance(source, str | os.PathLike):
        return _from_path(Path(source))
    if not (isinstance(source, tuple) and len(source) in (1, 2)):
        return from_objects(source)
    if not isinstance(source[0], str | os.PathLike | Image.Image):
        return from_objects(*source)
    if all(isinstance(part, str | os.PathLike) and suffix(os.fspath(part)) == ".npy" for part in source):
        paths = [Path(part) for part in source]
        return read_arrays(paths[0].name, dict(zip(("images.npy", "labels.npy"), map(opener_of, paths), strict=False)))
    return from_objects(source)


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key under which 2 comes before 10."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,18})", text.casefold())]


def images_among(files: Files) -> list[str]:
    return sorted((name for name in files if suffix(name) in SUFFIXES), key=natural)


def _from_path(path: Path) -> SampleSet:
    kind = path.suffix.lower()
    if path.is_dir():
        return _from_files(path, in_folder(path))
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    if kind == ".zip":
        return _from_files(path, in_archive(path))
    if kind == ".npz":
        return read_arrays(path.name, in_archive(path))
    if kind == ".npy":
        return read_arrays(path.name, {file.name: opener_of(file) for file in npy_pair(path)})
    if kind in SUFFIXES:
        return _from_files(path, {path.name: opener_of(path)})
    if kind in READ_SUFFIXES:
        return _from_table(path)
    raise InputError(
        f"{path.name} is not a sample set: give a folder of images, a .zip, a .npz, a .npy, a .csv or a .parquet"
    )


def _from_files(path: Path, files: Files) -> SampleSet:
    title, images = path.resolve().name, images_among(files)
    if len(images) < _FIGURES and (shards := _embedded_shards(files, beside_images=bool(images))):
        return replace(shards, name=title)
    if images:
        return from_folder(title, files, images)
    if any(suffix(name) == ".npy" for name in files):
        return read_arrays(title, files)
    raise InputError(f"{path} holds no images")


def _embedded_shards(files: Files, beside_images: bool) -> SampleSet | None:
    try:
        return read_shards(files, embedded_set)
    except InputError:
        if beside_images:  # it may be their label table, and is read again as one
            return None
        raise


def _from_table(path: Path) -> SampleSet:
    data = read_bytes(path.name, opener_of(path))
    if suffix(path.name) == ".parquet":
        table = from_records(path.name, parquet_records(path.name, data))
        if image_column(table):
            return embedded_set(table)
    files = in_folder(path.parent)
    if images := images_among(files):
        return from_table(path.name, data, files, images)
    raise InputError(f"no images lie beside {path}, in its folder or below it")
