"""Hashing inputs and writing outputs."""

import hashlib
import math
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from auditor.core import limits
from auditor.core.errors import InputError

_OURS = ".bdaudit"  # marks a folder that bdaudit wrote
_FOLDERS = re.compile(r"""(?<![\w./:<-])(?:/|[A-Za-z]:\\)(?:[^/\\'"\n]+[/\\])+""")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def short_name(path: str) -> str:
    """Reports are passed around, so they name no folder."""
    return path if path.startswith("hf://") else Path(path).name or path


def without_folders(message: str) -> str:
    """An error may quote an absolute path, and with it a user's name."""
    return _FOLDERS.sub("", message)


def is_litter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def files_under(root: Path) -> Iterator[str]:
    """Relative names, with hidden files and links that lead in a circle left out."""
    for folder, children, names in os.walk(root, followlinks=True):
        here = Path(folder).resolve()
        children[:] = [c for c in children if not is_litter(c) and not here.is_relative_to(Path(folder, c).resolve())]
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        yield from (prefix + name for name in names if not is_litter(name))


def require_modest_archive(path: Path, most_bytes: float = math.inf) -> None:
    """Refuse a zip bomb from its directory alone. zipfile never reads past the sizes stated there."""
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > max(limits.FILE_BYTES, limits.EXPANSION_RATIO * path.stat().st_size):
        raise InputError(f"{path.name} unpacks to {unpacked:,} bytes, over {limits.EXPANSION_RATIO} times its size")
    if unpacked > most_bytes:
        raise InputError(f"{path.name} unpacks to {unpacked:,} bytes; the limit is {most_bytes:,}")


def require_writable(path: Path) -> None:
    """Fail now, not after the long work, if `path` cannot be written."""
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only once it is complete."""
    if path.exists() and not path.is_file():  # /dev/stdout or a pipe must be written to, not replaced
        yield path
        return
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        scratch.unlink(missing_ok=True)


def require_replaceable(folder: Path) -> None:
    """Only an empty folder, or one that bdaudit wrote, may be replaced."""
    if folder.exists() and not (folder.is_dir() and ((folder / _OURS).exists() or not any(folder.iterdir()))):
        raise InputError(f"cannot write the folder {folder}: something else is already there")
    require_writable(folder.with_name(_OURS))


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """As `atomic`, for a folder."""
    require_replaceable(folder)
    try:
        with tempfile.TemporaryDirectory(".part", f".{folder.name}.", folder.parent) as scratch:
            new = Path(scratch, "new")
            new.mkdir()
            yield new
            (new / _OURS).touch()
            if folder.exists():
                folder.rename(Path(scratch, "old"))
            new.rename(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from error


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))
