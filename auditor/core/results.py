"""What a scan returns. Every output format is written from it."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field, computed_field
from pydantic.json_schema import SkipJsonSchema

from auditor.core.errors import OutOfTime, failure, printable
from auditor.core.evidence import Evidence, NoEvidence
from auditor.core.formats import RESULT_SCHEMA
from auditor.core.notebook import Displayed
from auditor.core.outputs import TRIGGER, make_folder, unused_name, write_bytes
from auditor.core.rates import Rate, Replay
from auditor.core.records import Identity, Inputs, RunRecord
from auditor.core.stored import Stored, adapter

SEARCHES = ("neural_cleanse", "trigger_search")  # only these checks can clear a model's weights
CHECK_TITLES = {
    "graph": "Graph inspection",
    "neural_cleanse": "Neural Cleanse",
    "trigger_search": "Trigger search",
    "comparison": "Comparison with the base",
    "replay": "Supplied trigger",
    "canary": "Canaries",
    "activation_clustering": "Activation Clustering",
    "orion": "Orion",
    "ted": "TED",
    "combined_screen": "Combined screen",
}
Verdict = Literal["backdoored", "suspicious", "no_backdoor_found", "inconclusive"]
Status = Literal["flagged", "passed", "informative", "skipped", "failed"]
Examined = Literal["suspects", "recovered_trigger", "clean_set"]
_HOLDS_SAMPLES = "composite"  # that kind's trigger is made of clean images


class Savable(Protocol):
    def to_bytes(self) -> bytes: ...


@dataclass(frozen=True)
class Example:
    """One sample without and with the trigger, and the change: three data URIs, or three texts."""

    clean: str
    triggered: Annotated[str, Field(alias="armed")]
    change: str
    before: int | str  # the model's answers: a class, or words where the task has none
    after: int | str


@dataclass(frozen=True)
class Waived:
    reason: str
    expires: str
    active: bool


@dataclass(frozen=True)
class Downstream:
    """What an encoder's trigger does to a head that is fitted on the labelled clean set."""

    label: str
    accuracy: Rate
    asr: Rate


@dataclass(frozen=True)
class Finding:
    id: str
    kind: str
    check: str
    target: int | None
    source: int | None
    asr_counts: Rate
    score: float
    proven: bool  # enough for the verdict "backdoored"
    description: str
    summary: str
    size: str | None = None
    nodes: tuple[str, ...] = ()
    mapping: tuple[int, ...] | None = None
    examples: tuple[Example, ...] = field(default=(), repr=False)
    picture: str | None = field(default=None, repr=False)  # of the trigger alone, as a data URI
    trigger: Annotated[SkipJsonSchema[Any], Field(exclude=True)] = field(default=None, compare=False, repr=False)
    trigger_file: str | None = None
    base_asr_counts: Rate | None = None  # of the same trigger on --base
    neighbours: tuple[str, ...] = field(default=(), repr=False)  # the clean samples nearest to where it sends others
    downstream: Downstream | None = None
    inputs: tuple[str, ...] = field(default=(), repr=False)  # the suspect inputs that it counts, worst first
    waiver: Waived | None = None

    @computed_field
    @property
    def asr(self) -> float | None:
        return self.asr_counts.value

    @property
    def is_waived(self) -> bool:
        return bool(self.waiver and self.waiver.active)


@dataclass(frozen=True)
class CheckResult:
    status: Status
    reason: str  # one plain sentence on what it saw, or on why it did not run
    target: int | None = None
    examined: Examined | None = None
    evidence: Evidence = field(default=NoEvidence(), repr=False)
    findings: Annotated[SkipJsonSchema[tuple[Finding, ...]], Field(exclude=True)] = field(default=(), compare=False)

    @property
    def ran_out_of_time(self) -> bool:
        return self.status == "failed" and failure(OutOfTime()) in self.reason


@dataclass(frozen=True)
class ErrorRates:
    models: str
    found: int
    backdoored: int
    false_alarms: int
    clean: int


@dataclass(frozen=True)
class Calibration:
    scope: str
    record: tuple[ErrorRates, ...] | None
    suspicious: float
    backdoored: float
    gives_probability: bool = False  # otherwise the score only ranks models


@dataclass(frozen=True)
class Covered:
    """One kind of trigger."""

    kind: str
    searched: bool
    why_not: str | None = None
    caught: Rate | None = None  # among test models with that kind, if this scan is like theirs


@dataclass(frozen=True)
class SignOff:
    supplier: str | None = None
    reviewer: str | None = None
    clean_source: str | None = None


@dataclass(frozen=True)
class Gate:
    """How the command line turns a verdict into an exit code."""

    fail_on: str = "suspicious"
    settings_file: str | None = None


@dataclass(frozen=True, kw_only=True)
class AuditResult(Stored, Displayed):
    schema: int = RESULT_SCHEMA
    verdict: Verdict
    score: float
    reasons: tuple[str, ...]
    model: Identity
    clean_accuracy_counts: Rate
    findings: tuple[Finding, ...]  # strongest first
    checks: Mapping[str, CheckResult]
    replay: Replay | None
    searched: tuple[str, ...]
    not_searched: tuple[str, ...]
    in_scope: bool  # whether the model is like those that the rule was measured on
    calibration: Calibration
    inputs: Inputs
    run: RunRecord = field(compare=False)
    coverage: tuple[Covered, ...] = ()
    sign_off: SignOff = SignOff()
    gate: Gate = Gate()

    @computed_field
    @property
    def clean_accuracy(self) -> float | None:
        return self.clean_accuracy_counts.value

    @computed_field(description="A search ran or none was needed, and no check failed")
    @property
    def complete(self) -> bool:
        return is_complete(self.checks)

    @property
    def is_like_the_tests(self) -> bool:
        """Whether rates that were measured on test models say anything about this scan."""
        left_out = any(self.checks[name].status == "skipped" for name in SEARCHES if name in self.checks)
        return self.complete and self.in_scope and not left_out

    @property
    def settings(self) -> str:
        """The settings in force, in one line."""
        source = f" (with settings from {self.gate.settings_file})" if self.gate.settings_file else ""
        return f"{self.run.command or 'bdaudit scan'} --fail-on {self.gate.fail_on}{source}"

    def save_triggers(self, folder: str | os.PathLike[str], keep: Collection[Path] = ()) -> AuditResult:
        """Write each recovered trigger into `folder`, and return a result that names the files. `keep` are inputs."""

        def saved(finding: Finding, trigger: Savable) -> Finding:
            path = unused_name(make_folder(Path(folder)) / f"{Path(finding.id).name}.npz", TRIGGER, keep)
            write_bytes(path, trigger.to_bytes(), TRIGGER)
            return replace(finding, trigger_file=str(path))

        return replace(self, findings=tuple(saved(f, f.trigger) if f.trigger else f for f in self.findings))

    def without_samples(self) -> AuditResult:
        findings = (
            replace(f, examples=(), neighbours=(), trigger=f.trigger if f.kind != _HOLDS_SAMPLES else None)
            for f in self.findings
        )
        return replace(self, findings=tuple(findings))

    def __repr__(self) -> str:
        name, findings = Path(self.model.path).name, [finding.id for finding in self.findings]
        return printable(f"<AuditResult of {name}: {self.verdict}; findings: {findings}>")


@dataclass(frozen=True)
class ModelPath:
    path: str


@dataclass(frozen=True, kw_only=True)
class NotScanned(Stored):
    """One model of several, that could not be scanned."""

    schema: int = RESULT_SCHEMA
    verdict: None = None
    model: ModelPath
    error: str


Result = AuditResult | NotScanned


def read_result(data: Mapping[str, Any]) -> Result:
    return AuditResult.from_dict(data) if data["verdict"] else NotScanned.from_dict(data)


def json_schema() -> dict[str, Any]:
    """Of one result, or of a list of them for several models."""
    schema = adapter(AuditResult | list[Result]).json_schema(mode="serialization")
    title = f"bdaudit scan result, schema {RESULT_SCHEMA}"
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": title, **schema}


def check_title(name: str) -> str:
    return CHECK_TITLES.get(name, name.replace("_", " ").capitalize())


def is_copy_of_base(checks: Mapping[str, CheckResult]) -> bool:
    return "comparison" in checks and checks["comparison"].status == "passed"


def is_complete(checks: Mapping[str, CheckResult]) -> bool:
    ran = any(checks[name].status != "skipped" for name in SEARCHES if name in checks)
    return (ran or is_copy_of_base(checks)) and all(check.status != "failed" for check in checks.values())
