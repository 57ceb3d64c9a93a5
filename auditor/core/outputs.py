"""Writes outputs atomically, and never over an input or over a file of another kind."""

import itertools
import json
import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from auditor.core.errors import InputError
from auditor.core.files import sha256

_LISTING = ".bdaudit"  # in a folder that bdaudit wrote: the hash of each file that it put there
_HEAD_BYTES = 2**16
_STANDARD_STREAMS = ("/dev/stdout", "/dev/stderr")  # these look like files when the shell redirects them


@dataclass(frozen=True)
class Kind:
    name: str
    pattern: bytes  # matches the start of a file of this kind

    def holds(self, path: Path) -> bool:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        return not head.strip() or bool(re.match(self.pattern, head, re.DOTALL))


HTML = Kind("a bdaudit report", rb"<!doctype html>.{,400}default-src \'none\'; img-src data:")
JSON = Kind("a bdaudit result", rb'[\[\s]*\{\s*"(rows": \[\n|.*("verdict"|"trigger_source")\s*:)')
SARIF = Kind("a SARIF file from bdaudit", rb'\{.*sarif.*"name": "bdaudit"')
CYCLONEDX = Kind("a CycloneDX file from bdaudit", rb'\{.*"CycloneDX".*"name": "bdaudit"')
JUNIT = Kind("a JUnit file from bdaudit", rb'<\?xml.*<testsuites name="bdaudit"')
MARKDOWN = Kind("a bdaudit summary", rb"## Backdoor audit")
CSV = Kind("a table from bdaudit screen", rb"path,prediction,flagged,score,")
TRIGGER = GUARD = Kind("a trigger or a guard", rb"PK.{28}header\.npy")
TRUTH = Kind("a truth line", rb'\{"version": \d+, "id": ')
TRIGGERED_TEXTS = Kind("a set of triggered texts", rb'\{"text": ')
MODEL = Kind("a model", rb"\x08[\x01-\x20][\x12-\x42]|.{4}\0{4}\{|PK.{28}[^\0]*data\.pkl|\x80\x02\x8a\x0a")
NEW = Kind("a file that bdaudit may replace", rb"(?!)")


def require_outputs(outputs: Iterable[tuple[Path | None, Kind]], inputs: Collection[Path]) -> None:
    """Fail now, not after the long work, if any output could not be written."""
    taken: set[Path] = set()
    for path, kind in outputs:
        if path is None or _is_stream(path):
            continue
        if path.resolve() in taken or _is_among(path, inputs):
            raise InputError(f"cannot write {path}: it is also an input or another output")
        taken.add(path.resolve())
        _require_kind(path, kind)
        with _reporting(path):
            tempfile.TemporaryFile(dir=path.parent).close()


def unused_name(path: Path, kind: Kind, inputs: Collection[Path]) -> Path:
    """`path`, or the same with a number if an input or a file of another kind has that name."""
    names = itertools.chain([path], (path.with_stem(f"{path.stem}-{n}") for n in itertools.count(2)))
    return next(p for p in names if not p.exists() or (p.is_file() and kind.holds(p) and not _is_among(p, inputs)))


def make_folder(folder: Path) -> Path:
    with _reporting(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def atomic(path: Path, kind: Kind) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only once it is complete."""
    if _is_stream(path):
        yield path
        return
    _require_kind(path, kind)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with _reporting(path):
            yield scratch
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes, kind: Kind) -> None:
    with atomic(path, kind) as scratch:
        scratch.write_bytes(data)


def write_text(path: Path, text: str, kind: Kind) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"), kind)


def write_json(path: Path, data: Any, kind: Kind = JSON) -> None:
    write_text(path, json.dumps(data, allow_nan=False) + "\n", kind)


def require_replaceable(folder: Path, inputs: Collection[Path] = ()) -> None:
    """A folder is replaced only if all that it holds is as bdaudit wrote it, and none of that is being read."""
    if folder.exists():
        listing = folder / _LISTING
        written = listing.read_text(errors="replace").splitlines() if listing.is_file() else []
        if not folder.is_dir() or set(_listed(folder)) - set(written):
            raise InputError(f"cannot write the folder {folder}: something else is already there")
        if any(path.resolve().is_relative_to(folder.resolve()) for path in inputs):
            raise InputError(f"cannot write the folder {folder}: it holds an input")
    with _reporting(folder):
        tempfile.TemporaryFile(dir=folder.resolve().parent).close()


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """As `atomic`, for a folder."""
    require_replaceable(folder)
    folder = folder.resolve()
    with _reporting(folder), tempfile.TemporaryDirectory(".part", f".{folder.name}.", folder.parent) as scratch:
        new = make_folder(Path(scratch, "new"))
        yield new
        (new / _LISTING).write_text("\n".join(_listed(new)))
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        new.rename(folder)


def _listed(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path != folder / _LISTING)
    return [f"{sha256(p) if p.is_file() else ''} {p.relative_to(folder).as_posix()!a}" for p in paths]


def _is_stream(path: Path) -> bool:
    """/dev/stdout or a pipe must be written to, not replaced."""
    return path.exists() and not path.is_dir() and (not path.is_file() or path.as_posix() in _STANDARD_STREAMS)


def _is_among(path: Path, inputs: Collection[Path]) -> bool:
    return path.exists() and any(other.exists() and path.samefile(other) for other in inputs)


def _require_kind(path: Path, kind: Kind) -> None:
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if path.is_file() and not kind.holds(path):
        raise InputError(f"cannot write {path}: it exists, and is not {kind.name}. Remove it, or give another name")


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
