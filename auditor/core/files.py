"""Listing, naming and hashing the files that are read."""

import hashlib
import math
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

from auditor.core import limits
from auditor.core.errors import InputError


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def short_name(path: str) -> str:
    """Reports are passed around, so they name no folder."""
    return path if path.startswith("hf://") else Path(path).name or path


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
