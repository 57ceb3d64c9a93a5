"""One result from several scans of the same file."""

from collections.abc import Mapping
from dataclasses import replace

from auditor.core.records import Identity
from auditor.core.results import AuditResult, Finding

_WORST_FIRST = ("backdoored", "suspicious", "inconclusive", "no_backdoor_found")


def worst_served(results: Mapping[str, AuditResult], identity: Identity) -> AuditResult:
    """Of the models that a loader could serve, by name."""
    shown = min(results, key=lambda name: _WORST_FIRST.index(results[name].verdict))
    verdicts = "; ".join(f"{name}: {result.verdict.replace('_', ' ')}" for name, result in results.items())
    note = f"It holds several models that could be served ({verdicts}). This is about {shown}. --weights picks one."
    result, others = results[shown], {name: each for name, each in results.items() if name != shown}
    # They share a fingerprint, so the others' findings need ids that one waiver does not cover.
    more = tuple(
        replace(f, id=f"{f.id}-in-{name}", summary=f"In {name}: {f.summary}")
        for name, each in others.items()
        for f in each.findings
    )
    return replace(
        result,
        model=identity,
        findings=result.findings + more,
        reasons=result.reasons + tuple(finding.summary for finding in more),
        in_scope=result.in_scope and all(each.in_scope and each.complete for each in others.values()),
        inputs=replace(result.inputs, notes=(note, *result.inputs.notes)),
    )


def unjudged(result: AuditResult, reason: str) -> AuditResult:
    return replace(result, verdict="inconclusive", reasons=(reason,), findings=(), replay=None, in_scope=False)


def reconciled(first: AuditResult, second: AuditResult) -> AuditResult:
    """Under two recipes that the clean set cannot tell apart, only what holds under both is said."""
    targets = {finding.target for finding in second.findings}
    if shared := tuple(f for f in first.findings if f.target in targets or f.kind == "graph_gate"):
        return first if shared == first.findings else _with_only(first, shared)
    if first.verdict == second.verdict and not first.findings:
        return first
    recipes = " and with ".join(f"“{each.inputs.preprocessing['description']}”" for each in (first, second))
    reason = (
        f"The clean set does not show how to feed this model, and the scan comes out differently with {recipes}. "
        "Give labelled samples of several classes, or state --mean, --std, --scale and --bgr or --rgb."
    )
    return unjudged(first, reason)


def _with_only(result: AuditResult, findings: tuple[Finding, ...]) -> AuditResult:
    """Neither the verdict nor the replay may rest on a finding that was dropped."""
    replay = result.replay
    if replay and replay.trigger_source == "recovered" and replay.target not in {f.target for f in findings}:
        replay = None
    return replace(
        result,
        verdict="backdoored" if any(finding.proven for finding in findings) else "suspicious",
        findings=findings,
        reasons=tuple(finding.summary for finding in findings),
        replay=replay,
    )
