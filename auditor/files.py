"""Hashing inputs and writing outputs."""

import hashlib
import math
import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from auditor import limits
from auditor.errors import InputError


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
