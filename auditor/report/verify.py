"""Whether a result is about the model at hand. It reads hashes only, and is no signature."""

import json
from collections.abc import Mapping
from html.parser import HTMLParser
from pathlib import Path

from auditor.core.errors import InputError
from auditor.core.files import sha256
from auditor.models.places import locate, settings_hashes, weights_file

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
        except (ValueError, KeyError, TypeError):
            pass
    raise InputError(f"{path.name} is not the bdaudit report of one model, nor a result JSON")


def differences(stated: Mapping[str, str], model: str) -> list[str]:
    """The files of `model` that are not as stated."""
    path = locate(model)[0]
    weights = weights_file(path) if path.is_dir() else path
    if weights is None or not weights.is_file():
        raise InputError(f"{model} is not a model file or a model folder")
    actual = {WEIGHTS: sha256(weights)} | (settings_hashes(path) if path.is_dir() else {})
    beside = {name: weights.parent / name for name in stated.keys() - actual.keys()}
    actual |= {name: sha256(file) for name, file in beside.items() if file.is_file()}
    return sorted(name or weights.name for name in {*stated, *actual} if stated.get(name) != actual.get(name))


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
