"""Finds the images and labels in whatever a user calls a sample set."""

import os
import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.core.files import files_under, is_litter, require_modest_archive
from auditor.data.arrays import from_arrays, read_npz
from auditor.data.images import SUFFIXES, decode
from auditor.data.samples import Sample, SampleSet
from auditor.data.tables import decode_text, lines, read_table

Files = dict[str, Callable[[], IO[bytes]]]
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_LISTS = {"labels.txt", "classes.txt"}
_TABLES = {".csv", ".tsv", ".txt"}


def open_samples(source: Any) -> SampleSet:
    """`source` is a path, an array of images, or a pair of images and labels."""
    if not isinstance(source, str | os.PathLike):
        return from_arrays("array", *source) if isinstance(source, tuple) else from_arrays("array", source)
    path = Path(source)
    suffix = path.suffix.lower()
    if path.is_dir():
        return _from_files(path, _in_folder(path))
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    if suffix == ".npz":
        return read_npz(path)
    if suffix == ".zip":
        return _from_files(path, _in_archive(path))
    if suffix in _TABLES:
        return _from_files(path, _in_folder(path.parent), path.name)
    if suffix in SUFFIXES:
        return _from_files(path, {path.name: partial(_open_file, path.parent, path.name)})
    raise InputError(f"{path.name} is not a sample set: give a folder of images, a .zip, a .npz or a .csv")


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key under which 2 comes before 10."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,18})", text.casefold())]


def _in_folder(root: Path) -> Files:
    return {name: partial(_open_file, root, name) for name in files_under(root)}


def _open_file(folder: Path, name: str) -> IO[bytes]:
    path = folder / name
    if not path.is_file():  # opening a pipe would wait for ever
        raise OSError("not a regular file")
    return path.open("rb")


def _in_archive(path: Path) -> Files:
    """Members are read in place. Nothing is unpacked, so no name can lead anywhere."""
    try:
        require_modest_archive(path)
        archive = zipfile.ZipFile(path)
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path.name} is cut off or is not a zip archive") from error
    members = {
        member.filename.replace("\\", "/").removeprefix("./"): member
        for member in archive.infolist()
        if not member.is_dir()
    }
    return {
        name: partial(archive.open, member)
        for name, member in members.items()
        if not any(map(is_litter, name.split("/")))
    }


def _from_files(path: Path, files: Files, table: str | None = None) -> SampleSet:
    images = sorted((name for name in files if PurePosixPath(name).suffix.lower() in SUFFIXES), key=natural)
    if not images:
        raise InputError(f"{path} holds no images")
    title = path.resolve().name
    texts = {name: _text(name, files) for name in ([table] if table else sorted(filter(_may_hold_labels, files)))}
    tables = {name: found for name, text in texts.items() if (found := read_table(name, text, images))}
    listed = next(
        (
            lines(text)
            for name, text in texts.items()
            if name not in tables and PurePosixPath(name).name.lower() in _LISTS
        ),
        None,
    )
    labels, skipped = _folder_labels(images), {}
    if tables:
        labels = {image: label for found in tables.values() for image, label in found.labels.items()}
        skipped = {name: "listed, but not there" for found in tables.values() for name in found.missing}
    elif listed and not labels and len(listed) == len(images):
        labels, listed = dict(zip(images, listed, strict=True)), None
    elif table or (
        not labels and (unused := [name for name in texts if PurePosixPath(name).name.lower() not in _LISTS])
    ):
        raise InputError(f"no row of {table or unused[0]} names one of the images, such as {images[0]}, beside a label")
    samples = [
        Sample(name, labels.get(name), partial(decode, files[name])) for name in images if not table or name in labels
    ]
    return SampleSet(title, samples, tuple(listed) if listed else None, skipped)


def _may_hold_labels(name: str) -> bool:
    path = PurePosixPath(name.lower())
    return len(path.parts) <= 3 and (path.suffix in (".csv", ".tsv") or path.name in _LISTS)


def _text(name: str, files: Files) -> str:
    try:
        with files[name]() as file:
            data = file.read(limits.FILE_BYTES + 1)
    except (OSError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {name}: {error}") from error
    if len(data) > limits.FILE_BYTES:
        raise InputError(f"{name} is over the limit of {limits.FILE_BYTES:,} bytes")
    return decode_text(name, data)


def _folder_labels(images: list[str]) -> dict[str, str]:
    """The first folder level that tells images apart, below any wrapping folder or train/val level."""
    folders = {image: image.split("/")[:-1] for image in images}
    deepest = max(map(len, folders.values()))
    for level in range(deepest):
        labels = {image: parts[level] for image, parts in folders.items() if len(parts) > level}
        names = {name.casefold() for name in labels.values()}
        if not names <= _SPLITS and (len(names) > 1 or level == deepest - 1):
            return labels
    return {}
