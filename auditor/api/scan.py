"""Audits a model: the call behind `bdaudit scan`."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Unpack

from auditor.api.provenance import command_line, run_record
from auditor.api.settings import KnownAndOptions, split
from auditor.checks import CHECKS, SCREENS, Audit, canary, comparison, supplied
from auditor.checks.combining import reconciled, unjudged, worst_served
from auditor.checks.identity import is_exact_copy
from auditor.checks.verdict import blind_spot, decide, strongest_findings
from auditor.core.errors import InputError, failure, without_folders
from auditor.core.results import AuditResult, CheckResult, Covered
from auditor.data.samples import SampleSet
from auditor.evaluation.replay import replay_trigger
from auditor.evaluation.supplied import Supplied, open_supplied
from auditor.loading.base import Base, load_base, open_base
from auditor.loading.load import load_subject, open_model
from auditor.loading.subject import Subject
from auditor.models.opening import ModelSource
from auditor.models.run import Progress, Run
from auditor.screens.screen import DEFAULT_FPR
from auditor.search.run import ATTEMPTS
from auditor.stages.judging import rule_for
from auditor.stages.recovery import probes_of, recover
from auditor.stages.screen_fitting import announced_caution
from auditor.stages.screening import Screened, screen_inputs

_GATES = "gates wired into the graph"


def scan(
    model: ModelSource,
    clean: Any,
    *,
    suspects: Any = None,
    preset: str = "standard",
    checks: Collection[str] | None = None,
    canary: bool = False,
    time_limit: float | None = None,
    fpr: float = DEFAULT_FPR,
    progress: Progress | None = None,
    **settings: Unpack[KnownAndOptions],
) -> AuditResult:
    """Audit `model` for backdoors. docs/api.md describes every argument."""
    (known, options), chosen = split(settings), chosen_checks(checks, preset)
    run, network = Run(options.get("seed", 0), time_limit, progress), open_model(model, options, any_candidate=True)
    trusted = open_base(network, options)

    def audited(each: Subject) -> AuditResult:
        suspect_set = None if suspects is None else each.modality.open(suspects)
        if each.unfit:
            return audit(each, preset, chosen, suspect_set, fpr, with_canary=canary)
        base = load_base(trusted, each, clean, options) if trusted else None
        return audit(each, preset, chosen, suspect_set, fpr, open_supplied(each, known), canary, base)

    def under_each_recipe(subject: Subject) -> AuditResult:
        return reduce(reconciled, map(audited, (subject, *subject.tied)))

    subject = load_subject(network, clean, options, run)
    if (claim := network.claimed_base) and options.get("base") is None:
        subject.notes.append(f"Its files name {claim} as its base. If you trust that model, give --base hf://{claim}.")
    results = {network.chosen or "": under_each_recipe(subject)}
    for name in network.alternatives:
        run.say(f"scanning {name}, which a loader could also serve")
        try:
            results[name] = under_each_recipe(load_subject(model, clean, {**options, "weights": name}, run))
        except InputError as error:
            results[name] = unjudged(
                next(iter(results.values())), f"It could not be scanned: {without_folders(str(error))}."
            )
    result = worst_served(results, network.identity) if network.alternatives else results.popitem()[1]
    given = {"clean": clean, "suspects": suspects, "preset": preset, "checks": checks, "canary": canary or None}
    given |= {"time_limit": time_limit, "fpr": None if fpr == DEFAULT_FPR else fpr, **settings}
    record = run_record(subject.model)
    return replace(result, run=replace(record, preset=preset, command=command_line(model, given, record.seed)))


def assert_no_backdoor(model: ModelSource, clean: Any, **settings: Any) -> None:
    """For a test suite: fails unless the verdict is `no_backdoor_found`. `settings` are those of `scan`."""
    __tracebackhide__ = True
    result = scan(model, clean, **settings)
    if result.verdict != "no_backdoor_found":
        raise AssertionError(f"{result.model.path} is {result.verdict}: {' '.join(result.reasons)}")


def chosen_checks(checks: Collection[str] | None, preset: str) -> Collection[str]:
    if preset not in ATTEMPTS:
        raise InputError(f"unknown preset {preset!r}: use {', '.join(ATTEMPTS)}")
    if unknown := [name for name in checks or () if name not in CHECKS]:
        raise InputError(f"unknown check {unknown[0]!r}: use {', '.join(CHECKS)}")
    return CHECKS if checks is None else checks


def audit(
    subject: Subject,
    preset: str,
    chosen: Collection[str] = CHECKS,
    suspects: SampleSet | None = None,
    fpr: float = DEFAULT_FPR,
    known: Supplied | None = None,
    with_canary: bool = False,
    base: Base | None = None,
) -> AuditResult:
    """Run the stages and the checks on a model that is already loaded."""
    run, chosen = subject.model.run, () if subject.unfit else chosen
    run.say(subject.describe())
    is_plain = chosen is CHECKS and not (suspects or known or with_canary)
    is_copy = bool(is_plain and base and base.subject and is_exact_copy(subject, base.subject))
    chosen = ("graph",) if is_copy else chosen
    if suspects and set(chosen) & set(SCREENS) and (caution := announced_caution(subject, fpr)):
        subject.notes.append(caution)
    with run.overtime():
        replay, examples = known.replay(subject) if known else (None, ())
    probes = probes_of(preset, chosen)
    recovery = recover(subject, preset, probes, base)
    trigger = recovery.findings[0].trigger if recovery.findings else None
    screened = _screened(subject, suspects, trigger, recovery.triggers) if set(chosen) & set(SCREENS) else None
    state = Audit(subject, preset, probes, fpr, suspects is not None, recovery, screened, is_copy)
    why = "The model is an exact copy of its base." if is_copy else "Left out by --checks."
    left_out = CheckResult("skipped", "The model does not fit the clean set." if subject.unfit else why)
    outcomes = {
        name: _guarded(run, partial(check, state)) if name in chosen else left_out for name, check in CHECKS.items()
    }
    if base:
        outcomes["comparison"] = _guarded(run, partial(comparison.run, state, base))
    if with_canary:
        outcomes["canary"] = left_out if subject.unfit else _guarded(run, partial(canary.run, state))
    results = {name: outcome for name, outcome in outcomes.items() if outcome}
    with run.overtime():
        if known and replay:
            results["replay"] = supplied.run(subject, known, replay, examples)
        elif trigger:
            replay = replay_trigger(subject.halves[1], trigger, "recovered", weakened=True)[0]
    findings, rule = strongest_findings(results), rule_for(subject)
    verdict, reasons = decide(subject, results, findings, recovery.in_scope)
    coverage = [
        *recovery.search.coverage(rule.caught if preset == "standard" else {}),
        Covered(_GATES, results["graph"].status in ("passed", "flagged")),
        Covered(subject.modality.never_searched, False),
    ]
    return AuditResult(
        verdict=verdict,
        score=max([0.0, *(rule.score(w.evidence) for w in recovery.weighed.values()), *(f.score for f in findings)]),
        reasons=tuple(reasons),
        model=subject.model.network.identity,
        clean_accuracy_counts=subject.accuracy,
        findings=findings,
        checks=results,
        replay=replay,
        searched=tuple(row.kind for row in coverage if row.searched),
        not_searched=tuple(row.kind + f" ({row.why_not})" * bool(row.why_not) for row in coverage if not row.searched),
        coverage=tuple(coverage),
        in_scope=recovery.in_scope and not subject.unfit and not blind_spot(subject),
        calibration=rule.calibration(preset, bool(base and base.subject)),
        inputs=subject.record(),
        run=replace(run_record(subject.model), preset=preset),
    )


def _screened(subject: Subject, suspects: SampleSet | None, trigger: Any, triggers: list[Any]) -> Screened | Exception:
    try:
        return subject.model.run.within_memory(partial(screen_inputs, subject, suspects, trigger, triggers))
    except InputError:
        raise
    except Exception as error:
        return error


def _guarded(run: Run, check: Callable[[], CheckResult | None]) -> CheckResult | None:
    """One broken check must neither hide the others nor count as a pass."""
    try:
        return run.within_memory(check)
    except Exception as error:
        return CheckResult("failed", f"It did not finish: {failure(error)}.")
