"""A sample set as a list of named images or texts, each read only when it is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

Truth = str | tuple[str, ...] | None  # a label, the tags that are on, or nothing known


@dataclass(frozen=True)
class Sample:
    name: str
    label: str | None
    read: Callable[[], Any]  # a PIL image, a text or a pair of texts; raises Unreadable
    tags: tuple[str, ...] | None = None  # the labels that are on, in a set that can give a sample several


@dataclass(frozen=True)
class SampleSet:
    name: str
    samples: list[Sample]
    class_names: tuple[str, ...] | None = None  # in the order in which the set lists them
    skipped: dict[str, str] = field(default_factory=dict)  # name: why
    notes: list[str] = field(default_factory=list)  # the choices made in reading it, for the user


@dataclass(frozen=True)
class Labels:
    """What a set says of its samples, in their order."""

    truths: Sequence[Truth]
    class_names: tuple[str, ...] | None = None
    notes: Sequence[str] = ()


def sample_set(title: str, names: Sequence[str], readers: Sequence[Callable[[], Any]], labels: Labels) -> SampleSet:
    """Tags serve as labels too where every sample has exactly one, as in a one-hot table."""
    entries = list(zip(names, labels.truths, readers, strict=True))
    uneven = next(((name, tags) for name, tags, _ in entries if isinstance(tags, tuple) and len(tags) != 1), None)
    samples = [
        Sample(name, None if uneven else truth[0], read, truth)
        if isinstance(truth, tuple)
        else Sample(name, truth, read)
        for name, truth, read in entries
    ]
    notes = list(labels.notes)
    if uneven:
        notes.append(f"{title} is read as a multi-label set, since {uneven[0]} has {len(uneven[1])} labels.")
    return SampleSet(title, samples, labels.class_names, notes=notes)
