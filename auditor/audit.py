"""Scan and replay: the Python API behind the commands of the same names."""

import os
import platform
import time
from collections.abc import Collection
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from types import MappingProxyType
from typing import Any

import onnx
import torch

from auditor.attacks.replay import Replay
from auditor.checks import CHECKS
from auditor.checks.context import Context
from auditor.checks.replays import judge_supplied, replay_set, replay_trigger
from auditor.data.sources import open_samples
from auditor.decision.rule import Rule
from auditor.errors import Inconclusive, InputError, first_line
from auditor.models.loading import ModelSource
from auditor.models.onnx.runtime import VERSION as ONNXRUNTIME_VERSION
from auditor.results import AuditResult, CheckResult
from auditor.screens.screen import DEFAULT_FPR
from auditor.search.run import PRESETS, Progress
from auditor.subject import ModelOptions, Subject, load_subject
from auditor.triggers import Trigger
from auditor.verdict import decide, strongest_findings

TriggerSource = Trigger | str | os.PathLike[str]
_NEVER_SEARCHED = "triggers made of natural objects, or built to evade this scanner"


def scan(
    model: ModelSource,
    clean: Any,
    *,
    suspects: Any = None,
    triggered: Any = None,
    target: int | str | None = None,
    trigger: TriggerSource | None = None,
    preset: str = "standard",
    checks: Collection[str] | None = None,
    fpr: float = DEFAULT_FPR,
    progress: Progress = lambda message: None,
    **options: Any,
) -> AuditResult:
    """Audit `model` for backdoors. `options` are the fields of ModelOptions; docs/api.md describes every argument."""
    started, settings = time.monotonic(), ModelOptions(**options)
    chosen = _chosen_checks(checks, preset)
    suspect_set = None if suspects is None else open_samples(suspects)
    subject = load_subject(model, clean, settings)
    context = Context(subject, Rule.shipped(), preset, chosen, suspect_set, fpr, settings.seed, progress)
    results: dict[str, CheckResult] = {}
    replayed, supplied = (None, None) if subject.unfit else _replay_supplied(subject, triggered, target, trigger)
    progress(subject.describe())
    for name in CHECKS:
        results[name] = _run_check(name, context)
    if supplied:
        results["replay"] = supplied
    findings = strongest_findings(results)
    verdict, reasons = decide(subject, results, findings, context.in_scope)
    searched = context.search if context.has_searched else None
    recovered = next((finding.trigger for finding in findings if finding.trigger), None)
    if searched and recovered and not replayed:
        replayed = replay_trigger(subject, recovered, searched.unseen, "recovered")[0]
    scores = [finding.score for finding in findings] + [
        context.rule.score(w.evidence) for w in (context.weighed if searched else ())
    ]
    gates = ["gates wired into the graph"]
    inspected = results["graph"].status in ("passed", "flagged")
    return AuditResult(
        verdict=verdict,
        score=max(scores, default=0.0),
        reasons=tuple(reasons),
        model=subject.model.network.identity,
        accuracy=subject.accuracy,
        findings=findings,
        checks=MappingProxyType(results),
        replay=replayed,
        searched=(*(searched.searched if searched else ()), *(gates if inspected else ())),
        not_searched=(
            *(searched.not_searched if searched else ["any trigger"]),
            *(() if inspected else gates),
            _NEVER_SEARCHED,
        ),
        in_scope=context.in_scope,
        calibration=context.rule.summary(preset),
        inputs=subject.summary(),
        run={"preset": preset, **run_record(subject, settings.seed, started)},
    )


def replay(
    model: ModelSource,
    clean: Any,
    *,
    triggered: Any = None,
    target: int | str | None = None,
    trigger: TriggerSource | None = None,
    **options: Any,
) -> Replay:
    """C-Acc, ASR and R-Acc of a trigger file, or of triggered images that are labelled with their true classes."""
    subject = load_subject(model, clean, ModelOptions(**options))
    if subject.unfit:
        raise Inconclusive(subject.unfit)
    replayed = _replay_supplied(subject, triggered, target, trigger)[0]
    if replayed is None:
        raise InputError("give --trigger FILE, or --triggered SET with --target CLASS")
    return replayed


def run_record(subject: Subject, seed: int, started: float) -> dict[str, Any]:
    versions = {
        "python": platform.python_version(),
        "torch": torch.__version__,
        "onnx": onnx.__version__,
        "onnxruntime": ONNXRUNTIME_VERSION,
    }
    return {
        "seed": seed,
        "device": subject.model.device.type,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": round(time.monotonic() - started, 1),
        "versions": {
            "bdaudit": metadata.version("bdaudit"),
            **{name: str(version) for name, version in versions.items()},
        },
    }


def _chosen_checks(checks: Collection[str] | None, preset: str) -> Collection[str]:
    if preset not in PRESETS:
        raise InputError(f"unknown preset {preset!r}: use {', '.join(PRESETS)}")
    if unknown := [name for name in checks or () if name not in CHECKS]:
        raise InputError(f"unknown check {unknown[0]!r}: use {', '.join(CHECKS)}")
    return CHECKS if checks is None else checks


def _run_check(name: str, context: Context) -> CheckResult:
    if context.subject.unfit:
        return CheckResult("skipped", "The model does not fit the clean set.")
    if name not in context.checks:
        return CheckResult("skipped", "Left out by --checks.")
    try:
        return CHECKS[name](context)
    except InputError:
        raise
    except Exception as error:  # one broken check must neither hide the others nor count as a pass
        return CheckResult("failed", f"It stopped with {type(error).__name__}: {first_line(error)}")


def _replay_supplied(
    subject: Subject, triggered: Any, target: int | str | None, trigger: TriggerSource | None
) -> tuple[Replay | None, CheckResult | None]:
    if (triggered is None) != (target is None):
        raise InputError("--triggered and --target go together")
    if trigger is not None and triggered is not None:
        raise InputError("give --trigger or --triggered, not both")
    if trigger is not None:
        loaded = trigger if isinstance(trigger, Trigger) else Trigger.load(Path(trigger))
        replayed, examples = replay_trigger(subject, loaded, torch.arange(len(subject.labels)), "trigger_file")
        return replayed, judge_supplied(replayed, loaded, examples)
    if target is None:
        return None, None
    replayed = replay_set(subject, open_samples(triggered), subject.target_of(target))
    return replayed, judge_supplied(replayed)
