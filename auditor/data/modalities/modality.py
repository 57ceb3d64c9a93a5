"""A kind of sample, with the encoding that one model needs.

A sample has three forms. Its *content* is what a trigger changes: float pixels, or a text. It is *stored* as 8-bit
pixels or token ids, and a model takes *inputs*: float pixels, or those ids.
"""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from auditor.data.samples import Sample, SampleSet


class Modality(ABC):
    name: ClassVar[str]
    set_suffix: ClassVar[str]  # of what `write_set` writes
    never_searched: ClassVar[str]
    takes: str  # a trigger must need the same
    encoding: Any  # has describe() and to_dict()

    @staticmethod
    @abstractmethod
    def open(source: Any) -> SampleSet: ...

    @abstractmethod
    def stored(self, sample: Any) -> Tensor:
        """Of what `Sample.read` gives. Raises Unreadable."""

    @abstractmethod
    def contents(self, samples: list[Sample], inputs: Tensor) -> Any: ...

    @abstractmethod
    def inputs(self, contents: Any) -> Tensor: ...

    @abstractmethod
    def damaged(self, inputs: Tensor, random: torch.Generator) -> list[Tensor]:
        """Copies that are spoiled in ways that have nothing to do with a trigger."""

    @abstractmethod
    def traits(self, contents: Any) -> dict[str, float]:
        """What decides whether a rule's scope covers these samples."""

    @abstractmethod
    def compared(self, plain: Any, triggered: Any) -> tuple[str, str, str]:
        """For a report: one sample without and with a trigger, and the change."""

    @abstractmethod
    def write_set(self, path: Path, contents: Any, labels: list[str]) -> None: ...

    @abstractmethod
    def require_writable_set(self, path: Path, inputs: list[Path]) -> None: ...

    def views(self, inputs: Tensor, most: int) -> list[Tensor]:
        """The inputs, then copies that keep their meaning."""
        return [inputs]

    def surface(self, inputs: Tensor) -> Tensor:
        """Statistics of each input itself, in which a faint trigger may show."""
        return torch.zeros(len(inputs), 1)

    def weakened(self, plain: Tensor, triggered: Tensor) -> dict[float, Tensor]:
        """The inputs with several shares of a trigger's change, where a change can be made in part."""
        return {}


def as_inputs(stored: Tensor) -> Tensor:
    return stored / 255 if stored.dtype == torch.uint8 else stored


def selected(contents: Any, positions: Tensor) -> Any:
    return contents[positions] if isinstance(contents, Tensor) else [contents[n] for n in positions.tolist()]
