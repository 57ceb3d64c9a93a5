"""The files that a command will read, so that no output replaces one. Nothing here imports torch."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from auditor.data.footprint import set_files
from auditor.models.places import HUB_PREFIX, files_read


def input_files(models: Iterable[Any], others: Iterable[Any]) -> list[Path]:
    """Arguments that name no file, such as arrays, are passed over."""
    files = [file for model in _paths(models) for file in files_read(model)]
    return files + [file for path in _paths(others) for file in (path, *set_files(path))]


def _paths(values: Iterable[Any]) -> list[Path]:
    named = (os.fspath(value) for value in values if isinstance(value, str | os.PathLike))
    places = (name.rpartition(":")[0] if ".py:" in name else name for name in named if not name.startswith(HUB_PREFIX))
    return [Path(place) for place in places if os.path.exists(place)]  # noqa: PTH110 - this one takes any text
