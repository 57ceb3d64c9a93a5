"""A folder of models with known answers.

ZOO/truth.jsonl         a line a model: id, dataset, arch, attack (null if clean), target, and origin if published
ZOO/<id>/model.onnx     with triggered/<true class>/ beside it, and decoys/ for a source-specific attack
ZOO/<dataset>/clean/    the images that a scan may use; unseen/ holds others, for measuring
"""

import json
from dataclasses import dataclass
from pathlib import Path

from auditor.core.rates import Rate


@dataclass(frozen=True)
class Entry:
    id: str
    folder: Path
    dataset: str
    arch: str
    attack: str | None
    targets: frozenset[int]
    origin: str | None
    source: int | None
    guarded: bool
    phrase: str | None
    base: Path | None  # the clean model that it was made from

    @property
    def published(self) -> bool:
        return self.origin is not None

    @property
    def model(self) -> str:
        """A file, a model folder, or the hub address that is its origin."""
        return next(
            (str(p) for p in (self.folder / "model.onnx", self.folder / "model") if p.exists()), self.origin or ""
        )

    def images(self, name: str) -> Path:
        """A folder or, for texts, a table."""
        return next((self.folder.parent / self.dataset).glob(f"{name}*"))

    @property
    def family(self) -> str:
        return next((family for family in ("resnet", "vgg", "mobilenet", "vit") if family in self.arch), self.arch)

    @property
    def data_family(self) -> str:
        name = self.dataset.removeprefix("tags_").partition("_")[0]
        return "cifar" if name.startswith("cifar") else name


def read_zoo(folder: Path) -> list[Entry]:
    lines = map(json.loads, (folder / "truth.jsonl").read_text().splitlines())
    entries = [
        Entry(
            line["id"], folder / line["id"], line["dataset"], line["arch"], line["attack"],
            frozenset({line.get("target"), line.get("second_target")} - {None}), line.get("origin"),
            line.get("source"), line.get("guarded", False), line.get("phrase"),
            folder / line["base"] if "base" in line else None,
        )
        for line in lines
    ]  # fmt: skip
    return list({e.id: e for e in entries if e.model.startswith((str(folder), "hf://"))}.values())


def counted(outcomes: list[bool]) -> str:
    rate = Rate(sum(outcomes), len(outcomes))
    return (
        f"{rate.hits}/{rate.total} ({100 * rate.interval[0]:.0f} to {100 * rate.interval[1]:.0f}%)" if outcomes else ""
    )


def markdown(rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def write_text(path: Path, text: str) -> None:
    """A stopped run leaves no half of a cached result."""
    path.with_suffix(".part").write_text(text)
    path.with_suffix(".part").replace(path)
