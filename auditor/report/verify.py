"""Whether a result is about the model at hand. It compares hashes, and is no signature."""

import json
from collections.abc import Mapping
from html.parser import HTMLParser
from pathlib import Path

from auditor.core.errors import InputError
from auditor.core.files import sha256
from auditor.models.layout import BASE, other_hashes, weight_files
from auditor.models.places import locate

WEIGHTS = ""  # the key of the main file, whose name does not matter


def stated_hashes(path: Path) -> list[dict[str, str]]:
    """For each model in a report or a result JSON, the hash of each of its files."""
    text = path.read_bytes().decode("utf-8-sig", "replace")
    if text.lstrip().startswith("<"):
        page = _Page()
        page.feed(text)
        if WEIGHTS in page.hashes:
            return [page.hashes]
    else:
        try:
            data = json.loads(text)
            models = [result["model"] for result in (data if isinstance(data, list) else [data])]
            return [{WEIGHTS: model["sha256"], **model["files"]} for model in models if "sha256" in model]
        except ValueError, KeyError, TypeError:
            pass
    raise InputError(f"{path.name} is not the bdaudit report of one model, nor a result JSON")


def differences(stated: Mapping[str, str], model: str) -> list[str]:
    """The files of `model` that are not as stated. The base of an adapter is another model, and is not compared."""
    stated = {name: digest for name, digest in stated.items() if not name.startswith(BASE)}
    path = locate(model)[0]
    files = weight_files(path) if path.is_dir() else [path]
    if not (files and files[0].is_file()):
        raise InputError(f"{model} is not a model file or a model folder")
    unnamed = [file for file in files if not path.is_dir() or file.relative_to(path).as_posix() not in stated]
    main = next((file for file in unnamed if sha256(file) == stated[WEIGHTS]), (unnamed or files)[0])
    if path.is_dir():
        actual = other_hashes(path, main, files if unnamed == [main] else _distinct(path, files))
    else:
        actual = {name: sha256(path.parent / name) for name in stated if (path.parent / name).is_file()}
    actual[WEIGHTS] = sha256(main)
    return sorted(name or main.name for name in {*stated, *actual} if stated.get(name) != actual.get(name))


def _distinct(folder: Path, files: list[Path]) -> list[Path]:
    """A report names no file that only repeats another's weights, so those must be read to see that they still do."""
    from auditor.models.copies import distinct_files  # noqa: PLC0415 - the command line starts without torch

    return distinct_files(folder, files)


class _Page(HTMLParser):
    """Reads the hashes that a person sees, not a hidden copy."""

    def __init__(self) -> None:
        super().__init__()
        self.hashes: dict[str, str] = {}
        self._file: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._file = next((value or WEIGHTS for name, value in attrs if name == "data-file"), None)

    def handle_data(self, data: str) -> None:
        if self._file is not None:
            self.hashes.setdefault(self._file, data.strip())
            self._file = None
