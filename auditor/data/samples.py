"""A sample set as a list of named images, each read only when it is needed."""

from collections.abc import Callable
from dataclasses import dataclass, field

from PIL import Image


@dataclass(frozen=True)
class Sample:
    name: str
    label: str | None
    read: Callable[[], Image.Image]  # raises Unreadable


@dataclass(frozen=True)
class SampleSet:
    name: str
    samples: list[Sample]
    class_names: tuple[str, ...] | None = None  # in the order of the model's outputs
    skipped: dict[str, str] = field(default_factory=dict)  # name: why
