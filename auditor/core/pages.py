"""What `replay`, `screen`, `repair` and `plant` return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import computed_field

from auditor.core.evidence import Clusters
from auditor.core.formats import RESULT_SCHEMA
from auditor.core.rates import Rate, Replay
from auditor.core.records import Identity, Inputs, RunRecord
from auditor.core.results import AuditResult, Example
from auditor.core.stored import Stored

_NO_PROOF = (
    "These figures use a recovered trigger. The attacker's own may differ, and may still work: "
    "measure it with --triggered or --trigger if you have it."
)


@dataclass(frozen=True)
class ReplayResult:
    replay: Replay
    examples: tuple[Example, ...]
    model: Identity
    inputs: Inputs
    run: RunRecord


@dataclass(frozen=True)
class Row(Stored):
    """One screened input. An unreadable one is flagged, since it was not cleared, and has an `error` and no scores."""

    path: str
    prediction: int | None = None
    flagged: bool = True
    score: float | None = None
    recovered_label: int | None = None  # the prediction unless flagged; then None if no label is sure enough
    orion: float | None = None
    ted: float | None = None
    error: str | None = None
    words: tuple[str, ...] = ()  # of a flagged text: those that decide its class
    label_confidence: float | None = None  # of a flagged input: the chance that its likeliest label is the true one


@dataclass(frozen=True)
class ShownRow(Row):
    picture: str | None = None
    pieces: tuple[tuple[str, bool], ...] = ()  # a text, cut up, and whether each piece decides its class


@dataclass(frozen=True, kw_only=True)
class ScreenResult(Stored):
    schema: int = RESULT_SCHEMA
    model: Identity
    fpr: float
    threshold: float | None
    caution: str | None
    counts: Mapping[str, int]
    flagged_by_prediction: Mapping[int, int]
    clusters: Clusters | None
    worst: tuple[ShownRow, ...]
    flagged: tuple[Row, ...] = field(default=(), repr=False)  # every one that was read, worst first
    unreadable: Mapping[str, str] = field(default_factory=dict)
    inputs: Inputs
    run: RunRecord


@dataclass(frozen=True)
class RepairRow:
    trigger: str  # which trigger the figures used
    before: Replay
    after: Replay


@dataclass(frozen=True)
class Repair(Stored):
    rows: tuple[RepairRow, ...]  # a real trigger first, if one was given
    rescan: AuditResult
    faults: tuple[str, ...]  # why the repair failed; empty if it worked
    filtered: tuple[str, ...] | None = None  # the files taken out of the training set
    schema: int = RESULT_SCHEMA

    @computed_field
    @property
    def repaired(self) -> bool:
        return not self.faults and self.rescan.verdict == "no_backdoor_found"

    @computed_field
    @property
    def cautions(self) -> tuple[str, ...]:
        first = self.rows[0].after
        if not first.counts.asr.total:
            return ("No trigger was at hand, so nothing shows that the backdoor is gone.",)
        return (_NO_PROOF,) if first.trigger_source == "recovered" else ()

    def to_dict(self) -> dict[str, Any]:
        data = super().to_dict()
        rows = data.pop("rows")
        return rows[0] | data | {"triggers": rows}


@dataclass(frozen=True)
class Planted:
    """Rates come from a fifth of the data, at most 500 samples, that the training left out."""

    before: Rate  # the original's clean accuracy
    replay: Replay
    truth: dict[str, Any] = field(repr=False)
    files: tuple[Path, ...]

    @property
    def took(self) -> bool:
        return bool(self.truth["took"])
