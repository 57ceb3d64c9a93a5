"""What it takes to repeat a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from auditor.core.pages import ReplayResult, ScreenResult
from auditor.core.records import Identity, Inputs
from auditor.core.results import AuditResult
from auditor.core.sentences import counted
from auditor.report.views.blocks import MOST_ROWS, Fact, Names
from auditor.report.views.coverage import score_meaning

_IDENTIFIERS = (
    "MITRE ATLAS 5.6.0: AML.T0018.000 (poisoned weights), AML.T0018.001 (modified architecture), AML.T0043.004 "
    "(trigger), AML.T0010.003 (supply chain), AML.M0008 (validate the model). OWASP ML10:2023 and ML06:2023."
)


@dataclass(frozen=True)
class Appendix:
    model: Identity
    facts: Sequence[Fact]
    skipped: Names | None


def appendix(result: AuditResult | ReplayResult | ScreenResult) -> Appendix:
    skipped = Names.of("Left out of the clean set", result.inputs.clean_set.skipped)
    return Appendix(result.model, list(_facts(result)), skipped)


def _facts(result: AuditResult | ReplayResult | ScreenResult) -> Iterator[Fact]:
    model, inputs, run = result.model, result.inputs, result.run
    if model.files:
        yield Fact("Fingerprint, for a waiver", model.fingerprint, is_code=True)
    if model.commit:
        yield Fact("Commit", model.commit, is_code=True)
    yield Fact("Clean set", f"{inputs.clean_set.name}, {counted(inputs.clean_set.samples, inputs.medium)}")
    yield Fact("Clean set SHA-256", inputs.clean_set.sha256, is_code=True)
    yield Fact("Preprocessing", inputs.preprocessing["description"])
    yield Fact("Labels", _labels(inputs))
    yield Fact("Hidden layers", f"{len(inputs.layers)} watched")
    machine = f"{run.device.upper()}, {counted(run.threads, 'thread')}, {run.seconds} s"
    yield Fact("Run", ", ".join(filter(None, (f"Seed {run.seed}", run.preset and f"preset {run.preset}", machine))))
    yield Fact("Versions", ", ".join(f"{name} {version}" for name, version in run.versions.items()))
    if isinstance(result, ScreenResult) and result.threshold is not None:
        yield Fact("Threshold", f"{result.threshold:.2f}")
    if isinstance(result, AuditResult):
        yield from [Fact("Settings in force", result.settings, is_code=True)] if run.command else []
        yield Fact("Score", f"{result.score:.3f}. {score_meaning(result)}")
        yield Fact("Identifiers", _IDENTIFIERS)


def _labels(inputs: Inputs) -> str:
    if not inputs.label_map:
        return "None"
    pairs = [f"{label} = {index}" for label, index in inputs.label_map.outputs.items()]
    more = f", and {len(pairs) - MOST_ROWS:,} more" * (len(pairs) > MOST_ROWS)
    return f"Matched {inputs.label_map.how}: {', '.join(pairs[:MOST_ROWS])}{more}"
