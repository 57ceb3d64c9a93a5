"""Scan and replay: the Python API behind the commands of the same names."""

import time
from collections.abc import Collection
from dataclasses import asdict, replace
from functools import partial
from types import MappingProxyType
from typing import Any

from auditor.api.provenance import command_line, run_record
from auditor.attacks.replay import Replay
from auditor.checks import CHECKS, CONTEXTS, TEXT_CHECKS, canary
from auditor.checks.context import Context, Coverage
from auditor.checks.verdict import decide, run_check, strongest_findings
from auditor.core.errors import Inconclusive, InputError
from auditor.core.results import AuditResult, CheckResult, plain
from auditor.evaluation.replay import replay_trigger
from auditor.evaluation.supplied import Supplied, TriggerSource
from auditor.loading.preparation import ModelOptions, load_subject
from auditor.models.opening import ModelSource
from auditor.screens.screen import DEFAULT_FPR
from auditor.search.run import PRESETS, Progress

_NEVER_SEARCHED = {
    "image": "triggers made of natural objects, or built to evade this scanner",
    "text": "triggers built to evade this scanner",
}


def scan(
    model: ModelSource,
    clean: Any,
    *,
    suspects: Any = None,
    triggered: Any = None,
    target: int | str | None = None,
    trigger: TriggerSource | None = None,
    at: tuple[int, int] | None = None,
    opacity: float | None = None,
    phrase: str | None = None,
    preset: str = "standard",
    checks: Collection[str] | None = None,
    canary: bool = False,
    time_limit: float | None = None,
    fpr: float = DEFAULT_FPR,
    progress: Progress = lambda message: None,
    **options: Any,
) -> AuditResult:
    """Audit `model` for backdoors. `options` are the fields of ModelOptions; docs/api.md describes every argument."""
    started, settings = time.monotonic(), ModelOptions(**options)
    supplied, chosen = Supplied(trigger, triggered, target, at, opacity, phrase), chosen_checks(checks, preset)
    subject = load_subject(model, clean, settings)
    suspect_set = None if suspects is None else subject.open(suspects)
    subject.model.deadline = None if time_limit is None else started + time_limit
    context = CONTEXTS[subject.model.medium](subject, preset, chosen, suspect_set, fpr, settings.seed, progress)
    result = judge(context, started, supplied, canary)
    given = {"clean": clean, "suspects": suspects, **vars(supplied), "preset": preset, "checks": checks}
    given |= {"canary": canary or None, "time_limit": time_limit, "fpr": None if fpr == DEFAULT_FPR else fpr}
    return replace(result, run={**result.run, "command": command_line(model, given, settings)})


def judge(context: Context, started: float, supplied: Supplied | None = None, with_canary: bool = False) -> AuditResult:
    """Run the checks on a model that is already loaded."""
    subject = context.subject
    known = supplied.replay(subject) if supplied and not subject.unfit else None
    context.progress(subject.describe())
    checks = TEXT_CHECKS if subject.model.medium == "text" else CHECKS
    checks = checks | ({"canary": canary.run} if with_canary else {})
    results: dict[str, CheckResult] = {
        name: run_check(subject, name in (*context.checks, "canary"), partial(check, context))
        for name, check in checks.items()
    }
    if known:
        results["replay"] = known[2]
    findings = strongest_findings(subject, results)
    verdict, reasons = decide(subject, results, findings, context.in_scope)
    coverage = context.coverage() if context.has_searched else Coverage([], ["any trigger"])
    recovered = next((finding.trigger for finding in findings if finding.trigger), None)
    replayed = known[0] if known else None
    if recovered and not replayed:
        replayed = replay_trigger(subject, recovered, context.unseen, "recovered", weakened=True)[0]
    gates = ["gates wired into the graph"]
    inspected = "graph" in results and results["graph"].status in ("passed", "flagged")
    return AuditResult(
        verdict=verdict,
        score=max([coverage.score, *(finding.score for finding in findings)]),
        reasons=tuple(reasons),
        model=subject.model.network.identity,
        accuracy=subject.accuracy,
        findings=findings,
        checks=MappingProxyType(results),
        replay=replayed,
        searched=(*coverage.searched, *(gates if inspected else ())),
        not_searched=(*coverage.not_searched, *(() if inspected else gates), _NEVER_SEARCHED[subject.model.medium]),
        in_scope=context.in_scope,
        calibration=context.calibration(),
        inputs=subject.summary(),
        run={"preset": context.preset, **run_record(subject.model.device, context.seed, started)},
    )


def replay(
    model: ModelSource,
    clean: Any,
    *,
    triggered: Any = None,
    target: int | str | None = None,
    trigger: TriggerSource | None = None,
    at: tuple[int, int] | None = None,
    opacity: float | None = None,
    phrase: str | None = None,
    **options: Any,
) -> Replay:
    """C-Acc, ASR and R-Acc of a trigger file, a picture, or triggered images labelled with their true classes."""
    started, settings = time.monotonic(), ModelOptions(**options)
    supplied = Supplied(trigger, triggered, target, at, opacity, phrase)
    if trigger is None and target is None:
        raise InputError("give --trigger FILE, or --triggered SET with --target CLASS")
    subject = load_subject(model, clean, settings)
    if subject.unfit:
        raise Inconclusive(subject.unfit)
    known = supplied.replay(subject)
    assert known is not None
    page = {
        "model": subject.model.network.identity.to_dict(),
        "examples": [asdict(example) for example in known[1]],
        "inputs": subject.summary(),
        "run": run_record(subject.model.device, settings.seed, started),
    }
    return replace(known[0], page=plain(page))


def assert_no_backdoor(model: ModelSource, clean: Any, **settings: Any) -> None:
    """For a test suite: fails unless the verdict is `no_backdoor_found`. `settings` are those of `scan`."""
    __tracebackhide__ = True
    result = scan(model, clean, **settings)
    if result.verdict != "no_backdoor_found":
        raise AssertionError(f"{result.model.path} is {result.verdict}: {' '.join(result.reasons)}")


def chosen_checks(checks: Collection[str] | None, preset: str) -> Collection[str]:
    if preset not in PRESETS:
        raise InputError(f"unknown preset {preset!r}: use {', '.join(PRESETS)}")
    if unknown := [name for name in checks or () if name not in CHECKS]:
        raise InputError(f"unknown check {unknown[0]!r}: use {', '.join(CHECKS)}")
    return CHECKS if checks is None else checks
