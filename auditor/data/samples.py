"""A sample set as a list of named images or texts, each read only when it is needed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Sample:
    name: str
    label: str | None
    read: Callable[[], Any]  # a PIL image or a text; raises Unreadable


@dataclass(frozen=True)
class SampleSet:
    name: str
    samples: list[Sample]
    class_names: tuple[str, ...] | None = None  # in the order of the model's outputs
    skipped: dict[str, str] = field(default_factory=dict)  # name: why
