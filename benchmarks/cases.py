"""One searched model: its truth, and what the search read on it."""

import gzip
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from auditor.core.stored import adapter
from auditor.decision.readings import Reading
from auditor.decision.signals import signals

READINGS = Path(__file__).with_name("readings")


@dataclass(frozen=True)
class Case:
    id: str
    data_family: str
    family: str  # of architectures
    attack: str | None
    guarded: bool
    targets: tuple[int, ...]  # in the task's numbering; none for a clean or an all-to-all model
    source: int | None
    traits: Mapping[str, float]
    readings: tuple[Reading, ...]
    named: Mapping[str, tuple[int | None, ...]] = field(default_factory=dict)  # by each method, strongest first
    proven: bool = False
    seconds: float | None = None  # of CPU time

    @cached_property
    def signals(self) -> list[dict[str, float]]:
        return signals(self.readings)

    def is_right(self, named: Iterable[int | None]) -> bool:
        """Whether the strongest finding has a true target."""
        first = list(named)[:1]
        return bool(self.attack and first) and (first[0] in self.targets or not self.targets)

    def is_the_backdoor(self, reading: Reading) -> bool:
        if not self.targets:
            return self.attack is not None and reading.target is None
        # The halves of a composite trigger are alike, so either class may be taken for its source.
        same_source = None in (self.source, reading.source) or self.source == reading.source
        return reading.target in self.targets and (same_source or self.attack == "composite")

    def to_json(self) -> bytes:
        return adapter(Case).dump_json(self, exclude_defaults=True)


def cached(paths: Iterable[Path]) -> list[Case]:
    """From folders that `collect` filled, and from committed files."""

    def texts(path: Path) -> list[bytes]:
        if path.is_dir():
            return [file.read_bytes() for file in sorted(path.glob("*.json"))]
        return gzip.decompress(path.read_bytes()).splitlines()

    return [adapter(Case).validate_json(text) for path in paths for text in texts(path)]


def kept(population: str) -> list[Case]:
    return cached([READINGS / f"{population}.jsonl.gz"])


def keep(population: str, cases: Iterable[Case]) -> None:
    lines = b"".join(case.to_json() + b"\n" for case in cases)
    (READINGS / f"{population}.jsonl.gz").write_bytes(gzip.compress(lines, mtime=0))
