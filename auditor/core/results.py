"""What a scan returns: plain frozen data, from which every output format is written."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from auditor.attacks.replay import Replay
from auditor.core.errors import InputError
from auditor.core.formats import RESULT_SCHEMA
from auditor.core.rates import Rate
from auditor.models.network import Identity
from auditor.triggers import AnyTrigger

CLEARING = ("neural_cleanse", "trigger_search")  # only these can clear a model's weights
Verdict = Literal["backdoored", "suspicious", "no_backdoor_found", "inconclusive"]
Status = Literal["flagged", "passed", "informative", "skipped", "failed"]


@dataclass(frozen=True)
class Example:
    """One input without and with the trigger, and the change: three data URIs, or three texts."""

    clean: str
    armed: str
    change: str
    before: int
    after: int


@dataclass(frozen=True)
class Finding:
    kind: str
    check: str
    target: int | None
    source: int | None
    attack: Rate
    score: float
    proven: bool  # enough for the verdict "backdoored"
    description: str
    size: str | None = None
    nodes: tuple[str, ...] = ()
    examples: tuple[Example, ...] = ()
    trigger: AnyTrigger | None = field(default=None, compare=False, repr=False)
    trigger_file: str | None = None
    picture: str | None = field(default=None, repr=False)  # of the trigger alone, as a data URI
    summary: str = ""  # the finding in one sentence

    @property
    def asr(self) -> float | None:
        return self.attack.value

    @property
    def id(self) -> str:
        """Which family finds a backdoor may change with the seed, so the name leaves it out."""
        source = "" if self.source is None else f"-from-{self.source}"
        return f"{'trigger' if self.trigger else self.kind}{source}" + (
            "" if self.target is None else f"-to-{self.target}"
        )

    def to_dict(self) -> dict[str, Any]:
        shown = (
            "id",
            "kind",
            "check",
            "target",
            "source",
            "asr",
            "score",
            "proven",
            "description",
            "size",
            "nodes",
            "trigger_file",
            "picture",
            "summary",
        )
        return {name: getattr(self, name) for name in shown} | {
            "asr_counts": self.attack.to_dict(),
            "mapping": self.trigger.goals if self.trigger and self.target is None else None,
            "waiver": None,
            "examples": [asdict(example) for example in self.examples],
        }


@dataclass(frozen=True)
class CheckResult:
    status: Status
    reason: str  # one plain sentence on what it saw, or on why it did not run
    target: int | None = None
    examined: Literal["suspects", "recovered_trigger", "clean_set"] | None = None
    evidence: Mapping[str, Any] = field(default_factory=dict, repr=False)
    findings: tuple[Finding, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("status", "target", "examined", "reason", "evidence")}


@dataclass(frozen=True)
class AuditResult:
    verdict: Verdict
    score: float
    reasons: tuple[str, ...]
    model: Identity
    accuracy: Rate
    findings: tuple[Finding, ...]
    checks: Mapping[str, CheckResult]
    replay: Replay | None
    searched: tuple[str, ...]
    not_searched: tuple[str, ...]
    in_scope: bool  # whether the model is like those that the rule was fitted on
    calibration: Mapping[str, Any] = field(repr=False)
    inputs: Mapping[str, Any] = field(repr=False)
    run: Mapping[str, Any] = field(compare=False, repr=False)

    @property
    def clean_accuracy(self) -> float | None:
        return self.accuracy.value

    @property
    def complete(self) -> bool:
        """Whether a check that can clear the model ran, and none failed."""
        return is_complete(self.checks)

    def save_triggers(self, folder: Path) -> "AuditResult":
        """Write each recovered trigger into `folder`, and return a result whose findings name their files."""
        findings = []
        for finding in self.findings:
            path = folder / f"{finding.id}.npz"
            if finding.trigger:
                try:
                    folder.mkdir(exist_ok=True)
                except OSError as error:
                    raise InputError(f"cannot write {folder}: {error.strerror}") from error
                finding.trigger.save(path)
            findings.append(replace(finding, trigger_file=str(path)) if finding.trigger else finding)
        return replace(self, findings=tuple(findings))

    def to_dict(self) -> dict[str, Any]:
        """The JSON of docs/results.md."""
        return plain({
            "schema": RESULT_SCHEMA,
            "verdict": self.verdict,
            "score": self.score,
            "reasons": self.reasons,
            "model": self.model.to_dict(),
            "clean_accuracy": self.clean_accuracy,
            "clean_accuracy_counts": self.accuracy.to_dict(),
            "findings": [finding.to_dict() for finding in self.findings],
            "checks": {name: check.to_dict() for name, check in self.checks.items()},
            "replay": self.replay and self.replay.to_dict(),
            "searched": self.searched,
            "not_searched": self.not_searched,
            "complete": self.complete,
            "in_scope": self.in_scope,
            "calibration": self.calibration,
            "inputs": self.inputs,
            "run": self.run,
            "sign_off": dict.fromkeys(("supplier", "reviewer", "clean_source")),
        })  # fmt: skip


def is_complete(checks: Mapping[str, CheckResult]) -> bool:
    ran = any(checks[name].status != "skipped" for name in CLEARING if name in checks)
    return ran and all(check.status != "failed" for check in checks.values())


def plain(value: Any) -> Any:
    """`value` as strict JSON types: lists for tuples, null for NaN, and no more digits than mean something."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.9g}") if math.isfinite(value) else None
    return value
