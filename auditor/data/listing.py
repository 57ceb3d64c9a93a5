"""The files of a folder or a zip archive, and what their names say."""

import re
import zipfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from auditor.core import limits
from auditor.core.errors import InputError, first_line
from auditor.core.files import files_under, is_litter, require_modest_archive

Opener = Callable[[], IO[bytes]]
Files = dict[str, Opener]  # by relative name, with forward slashes

SPLITS = ("test", "testing", "val", "valid", "validation", "dev", "eval", "train", "training")  # least seen first


def in_folder(root: Path) -> Files:
    return {name: partial(_open_file, root, name) for name in files_under(root)}


def opener_of(path: Path) -> Opener:
    return partial(_open_file, path.parent, path.name)


def _open_file(folder: Path, name: str) -> IO[bytes]:
    path = folder / name
    if path.exists() and not path.is_file():  # opening a pipe would wait for ever
        raise OSError("not a regular file")
    return path.open("rb")


def in_archive(path: Path) -> Files:
    """Members are read in place. Nothing is unpacked, so no name can lead anywhere."""
    try:
        require_modest_archive(path)
        archive = zipfile.ZipFile(path)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise InputError(f"{path.name} is cut off or is not a zip archive") from error
    members = {member.filename.replace("\\", "/").removeprefix("./"): member for member in archive.infolist()}
    return {
        name: partial(archive.open, member)
        for name, member in members.items()
        if not name.endswith("/") and not any(map(is_litter, name.split("/")))
    }


def read_bytes(name: str, opener: Opener) -> bytes:
    most = limits.PARQUET_BYTES if suffix(name) == ".parquet" else limits.FILE_BYTES
    try:
        with opener() as file:
            data = file.read(most + 1)
    except Exception as error:  # a damaged archive raises a dozen unrelated types
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or first_line(error)}") from error
    if len(data) > most:
        raise InputError(f"{name} is over the limit of {most:,} bytes")
    return data


def suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def words(name: str) -> list[str]:
    """`x_test`, `testX` and `xtest` all hold the words x and test."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?i:(?<=\b[xy])(?=train|test|val))", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold())


def split_of(name: str) -> str | None:
    return next((word for word in reversed(words(name)) if word in SPLITS), None)


def best_split(splits: Iterable[str | None]) -> str | None:
    """The one that a model is least likely to have been trained on."""
    present = set(splits)
    return next((split for split in SPLITS if split in present), None)
