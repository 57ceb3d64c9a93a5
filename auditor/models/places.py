"""Where a model's files lie: a path, a model folder or a Hugging Face repository. Nothing here loads them."""

import os
from pathlib import Path

from auditor.core.errors import InputError
from auditor.models.fetching import fetch
from auditor.models.layout import (
    companions,
    is_model_file,
    may_be_onnx,
    parts_of,
    settings_files,
    settings_hashes,
    weight_files,
)
from auditor.models.settings import ADAPTER_CONFIG, CARD, CONFIG, MODULES, VOCABULARIES

__all__ = ["HUB_PREFIX", "files_read", "locate", "models_in", "settings_hashes", "weights_file"]

HUB_PREFIX = "hf://"
_MARKS_OF_A_MODEL = (CONFIG, ADAPTER_CONFIG, MODULES)


def locate(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Where a model lies on this machine, and its commit if it comes from the hub."""
    if isinstance(source, str) and source.startswith(HUB_PREFIX):
        folder = fetch(source.removeprefix(HUB_PREFIX))
        return folder, folder.name
    return Path(source), None


def files_read(source: str | os.PathLike[str]) -> list[Path]:
    """Every file that opening `source` may read, whichever candidate is chosen, the preferred weights first."""
    path = locate(source)[0]
    if path.is_dir():
        models = weight_files(path)
        files = [*models, *companions(path, models), path / CARD]
    else:
        may_take_text = may_be_onnx(path) and any((path.parent / name).is_file() for name in VOCABULARIES)
        files = [path, *parts_of(path), *(settings_files(path.parent) if may_take_text else ())]
    return [file for file in dict.fromkeys(files) if file.is_file()]


def weights_file(folder: Path) -> Path | None:
    """The one that the folder's own library would serve."""
    return next(iter(weight_files(folder)), None)


def models_in(source: str) -> list[str]:
    """A folder with a config.json is one model; any other folder stands for the models in it."""
    folder = Path(source)
    if not folder.is_dir() or any((folder / name).is_file() for name in _MARKS_OF_A_MODEL):
        return [source]
    marked = {mark.parent for name in _MARKS_OF_A_MODEL for mark in folder.rglob(name)}
    packaged = {home for home in marked if marked.isdisjoint(home.parents)}
    files = [
        path
        for path in folder.rglob("*")
        if is_model_file(path.name) and not path.is_dir() and packaged.isdisjoint(path.parents)
    ]
    if not (packaged or files):
        raise InputError(f"{folder} holds no model")
    return [str(path) for path in (*sorted(packaged), *sorted(files))]
