"""Reads a sample set at a model's input size: a bounded clean set at once, or any other set as a stream."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from auditor.core.errors import InputError
from auditor.data.images import Unreadable
from auditor.data.samples import Sample, SampleSet
from auditor.data.splits import interleaved
from auditor.models.preprocessing import Preprocessing
from auditor.models.tokenising import Tokenising

Encoding = Preprocessing | Tokenising
MOST_CLEAN = 500
_SURVEYED = 32


@dataclass(frozen=True, eq=False)
class CleanSet:
    title: str
    stored: Tensor  # uint8 pixels, or token ids; every prefix is balanced across the labels
    names: list[str]
    labels: list[str] | None
    skipped: dict[str, str]  # name: why
    notes: list[str]
    texts: list[str]  # empty for images

    @cached_property
    def inputs(self) -> Tensor:
        return as_inputs(self.stored)


@dataclass(frozen=True, eq=False)
class Batch:
    samples: list[Sample]
    unreadable: dict[str, str]  # name: why
    inputs: Tensor  # of the readable samples

    @property
    def readable(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.name not in self.unreadable]


def as_inputs(stored: Tensor) -> Tensor:
    return stored / 255 if stored.dtype == torch.uint8 else stored


def _encoded(sample: Sample, encoding: Encoding) -> Tensor:
    if isinstance(encoding, Preprocessing):
        return encoding.to_pixels(sample.read())
    if not encoding.bare(text := sample.read()):
        raise Unreadable("the text is empty")
    return encoding(text)


def survey(samples: SampleSet) -> tuple[tuple[int, int], bool]:
    """The commonest image size, and whether the images are grey."""
    forms = []
    for sample in samples.samples[:: max(len(samples.samples) // _SURVEYED, 1)]:
        with contextlib.suppress(Unreadable):
            image = sample.read()
            forms.append(((image.height, image.width), image.mode == "L"))
    return Counter(forms).most_common(1)[0][0] if forms else ((224, 224), False)


def batches(samples: list[Sample], encoding: Encoding, size: int) -> Iterator[Batch]:
    for start in range(0, len(samples), size):
        part, values, faults = samples[start : start + size], [], {}
        for sample in part:
            try:
                values.append(_encoded(sample, encoding))
            except Unreadable as error:
                faults[sample.name] = str(error)
        yield Batch(part, faults, as_inputs(torch.stack(values)) if values else torch.empty(0))


def read_clean(samples: SampleSet, encoding: Encoding, seed: int, most: int = MOST_CLEAN) -> CleanSet:
    labelled = [sample for sample in samples.samples if sample.label is not None]
    skipped = samples.skipped | {s.name: "it has no label" for s in samples.samples if labelled and s.label is None}
    pool = labelled or samples.samples
    kept: dict[bytes, tuple[Sample, Tensor]] = {}
    for sample in _balanced(pool, seed):
        if len(kept) == most:
            break
        try:
            values = _encoded(sample, encoding)
        except Unreadable as error:
            skipped[sample.name] = str(error)
            continue
        first = kept.setdefault(values.numpy().tobytes(), (sample, values))[0]
        if first is not sample:
            skipped[sample.name] = f"a duplicate of {first.name}"
    if not kept:
        raise InputError(f"{samples.name} holds nothing readable ({pool[0].name}: {skipped[pool[0].name]})")
    # Ordered by content, so that the result does not depend on file names or on the form of the set.
    by_content = [kept[key] for key in sorted(kept)]
    chosen = [by_content[n] for n in _order([sample for sample, _ in by_content], seed)]
    notes = (
        [f"{most} of the {len(pool)} clean samples were used, drawn evenly from the labels."]
        if len(kept) == most < len(pool)
        else []
    )
    labels = [str(sample.label) for sample, _ in chosen] if labelled else None
    texts = [] if isinstance(encoding, Preprocessing) else [sample.read() for sample, _ in chosen]
    return CleanSet(
        samples.name, torch.stack([p for _, p in chosen]), [s.name for s, _ in chosen], labels, skipped, notes, texts
    )


def _order(samples: list[Sample], seed: int) -> list[int]:
    codes: dict[str | None, int] = {}
    return interleaved(torch.tensor([codes.setdefault(sample.label, len(codes)) for sample in samples]), seed).tolist()


def _balanced(samples: list[Sample], seed: int) -> list[Sample]:
    return [samples[n] for n in _order(samples, seed)] if len(samples) > MOST_CLEAN else samples
