"""What every result records of its making: the model, the inputs and the run."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import computed_field


@dataclass(frozen=True)
class Identity:
    path: str
    sha256: str
    format: str
    files: dict[str, str] = field(default_factory=dict)  # the model's other files, with their hashes
    commit: str | None = None

    @computed_field(description="One hash for all of the model's files. A waiver names it")
    @property
    def fingerprint(self) -> str:
        hashes = "\n".join([self.sha256, *(self.files[name] for name in sorted(self.files))])
        return hashlib.sha256(hashes.encode()).hexdigest() if self.files else self.sha256


@dataclass(frozen=True)
class CleanSetRecord:
    name: str
    samples: int
    sha256: str
    skipped: Mapping[str, str]


@dataclass(frozen=True)
class LabelMapRecord:
    outputs: Mapping[str, int]
    how: str


@dataclass(frozen=True)
class Inputs:
    medium: str
    description: str
    classes: int
    class_names: Mapping[int, str]
    preprocessing: Mapping[str, Any]
    layers: tuple[str, ...]
    label_map: LabelMapRecord | None
    clean_set: CleanSetRecord
    notes: tuple[str, ...]
    task: str = "single-label"


@dataclass(frozen=True)
class RunRecord:
    seed: int
    device: str
    threads: int
    date: str
    seconds: float
    versions: Mapping[str, str]
    preset: str | None = None
    command: str | None = None  # repeats the scan
    cached: bool = False
