"""How to load and feed a model. Whatever is left out is found from its files and the clean set."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.core.text import decode_text, lines
from auditor.models.opening import ModelSource
from auditor.models.preprocessing import Hints
from auditor.tasks import TASKS

_LEAST_SIDE = 8


class ModelOptions(TypedDict, total=False):
    arch: str | None
    weights: str | None
    base: ModelSource | None
    task: str | None
    trust_code: bool
    size: int | tuple[int, int] | None
    mean: Sequence[float] | None
    std: Sequence[float] | None
    scale: float | None
    bgr: bool | None
    class_names: Sequence[str] | os.PathLike[str] | None
    layers: Sequence[str]
    device: str
    seed: int


def given_hints(options: ModelOptions) -> Hints:
    if unknown := options.keys() - ModelOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if options.get("task") not in (None, *TASKS):
        raise InputError(f"unknown task {options['task']!r}: use {', '.join(TASKS)}")
    size, names, mean, std = options.get("size"), options.get("class_names"), options.get("mean"), options.get("std")
    size = (size, size) if isinstance(size, int) else size
    if size and not _LEAST_SIDE <= min(size) <= max(size) <= limits.INPUT_SIDE:
        raise InputError(f"--size must be from {_LEAST_SIDE} to {limits.INPUT_SIDE}")
    if std and min(std) <= 0:
        raise InputError("--std must be above zero")
    if isinstance(names, str | os.PathLike):
        names = lines(decode_text(Path(names).name, Path(names).read_bytes()))
    return Hints(
        size=size,
        scale=options.get("scale"),
        mean=tuple(mean) if mean else None,
        std=tuple(std) if std else None,
        bgr=options.get("bgr"),
        class_names=tuple(names) if names else None,
    )
