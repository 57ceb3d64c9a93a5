"""Reads a sample set for one model: a bounded clean set at once, or any other set as a stream."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from auditor.core.errors import InputError
from auditor.data.images import Unreadable
from auditor.data.modalities.modality import Modality, as_inputs, selected
from auditor.data.samples import Sample, SampleSet
from auditor.data.splits import interleaved

MOST_CLEAN = 500


@dataclass(frozen=True, eq=False)
class CleanSet:
    """Every prefix is balanced across the labels."""

    title: str
    samples: list[Sample]
    stored: Tensor
    takes: str  # that of the modality that stored them
    skipped: dict[str, str]  # name: why
    notes: list[str]

    @cached_property
    def inputs(self) -> Tensor:
        return as_inputs(self.stored)

    @property
    def labels(self) -> list[str] | None:
        return [sample.label for sample in self.samples if sample.label is not None] or None

    def encoded_for(self, modality: Modality) -> CleanSet:
        stored = torch.stack([modality.stored(sample.read()) for sample in self.samples])
        return replace(self, stored=stored, takes=modality.takes)

    def part(self, positions: Tensor) -> CleanSet:
        return replace(self, samples=selected(self.samples, positions), stored=self.stored[positions])


@dataclass(frozen=True, eq=False)
class Batch:
    samples: list[Sample]
    unreadable: dict[str, str]  # name: why
    inputs: Tensor  # of the readable samples

    @property
    def readable(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.name not in self.unreadable]


def batches(samples: list[Sample], modality: Modality, size: int) -> Iterator[Batch]:
    for start in range(0, len(samples), size):
        part, faults = samples[start : start + size], dict[str, str]()
        stored = [values for _, values in _readable(part, modality, faults)]
        yield Batch(part, faults, as_inputs(torch.stack(stored)) if stored else torch.empty(0))


def read_clean(samples: SampleSet, modality: Modality, seed: int, most: int = MOST_CLEAN) -> CleanSet:
    labelled = [sample for sample in samples.samples if sample.label is not None]
    skipped = samples.skipped | {s.name: "it has no label" for s in samples.samples if labelled and s.label is None}
    pool = labelled or samples.samples
    kept: dict[bytes, tuple[Sample, Tensor]] = {}
    for sample, values in _readable(_balanced(pool, pool, seed) if len(pool) > most else pool, modality, skipped):
        first = kept.setdefault(values.numpy().tobytes(), (sample, values))[0]
        if first is not sample:
            skipped[sample.name] = f"a duplicate of {first.name}"
        if len(kept) == most:
            break
    if not kept:
        raise InputError(f"{samples.name} holds nothing readable ({pool[0].name}: {skipped[pool[0].name]})")
    # Ordered by content, so that the result does not depend on file names or on the form of the set.
    by_content = [kept[key] for key in sorted(kept)]
    chosen, stored = zip(*_balanced(by_content, [sample for sample, _ in by_content], seed), strict=True)
    notes = list(samples.notes)
    if len(kept) == most < len(pool):
        notes.append(f"{most} of the {len(pool)} clean samples were used, drawn evenly from the labels.")
    return CleanSet(samples.name, list(chosen), torch.stack(stored), modality.takes, skipped, notes)


def _readable(samples: list[Sample], modality: Modality, faults: dict[str, str]) -> Iterator[tuple[Sample, Tensor]]:
    for sample in samples:
        try:
            yield sample, modality.stored(sample.read())
        except Unreadable as error:
            faults[sample.name] = str(error)


def _balanced(items: list[Any], samples: list[Sample], seed: int) -> list[Any]:
    codes: dict[str | None, int] = {}
    return selected(items, interleaved(torch.tensor([codes.setdefault(s.label, len(codes)) for s in samples]), seed))
