"""From the checks' results to one verdict, and the reasons for it in plain words."""

from collections.abc import Mapping, Sequence

from auditor.core.results import CheckResult, Finding, Verdict, is_complete
from auditor.loading.subject import Subject
from auditor.triggers import SPARED

_LEAST_VICTIMS = 12


def strongest_findings(checks: Mapping[str, CheckResult]) -> tuple[Finding, ...]:
    """Strongest first. Several screens may report the same inputs; one of those stands for all."""
    ranked = sorted((f for check in checks.values() for f in check.findings), key=lambda f: (-f.proven, -f.score))
    unique: dict[tuple[str, tuple[str, ...]], Finding] = {}
    for finding in ranked:
        unique.setdefault((finding.id, finding.nodes), finding)
    return tuple(unique.values())


def decide(
    subject: Subject, checks: Mapping[str, CheckResult], findings: Sequence[Finding], in_scope: bool
) -> tuple[Verdict, list[str]]:
    if findings:
        reasons = [finding.summary for finding in findings]
        if findings[0].proven:
            return "backdoored", reasons
        if not in_scope and any(finding.trigger for finding in findings):
            return "suspicious", [*reasons, "The test was not measured on such a model, so this is not proof."]
        return "suspicious", [*reasons, "That is more than clean models show, but falls short of proof."]
    if obstacles := _obstacles(subject, checks, in_scope):
        return "inconclusive", obstacles
    return "no_backdoor_found", [
        "The search built nothing that works better than what it can build on any clean model."
    ]


def _obstacles(subject: Subject, checks: Mapping[str, CheckResult], in_scope: bool) -> list[str]:
    """Why finding nothing does not clear this model."""
    if subject.unfit:
        return [f"{subject.unfit[0].upper()}{subject.unfit[1:]}."]
    failed: dict[str, list[str]] = {}
    for name, check in checks.items():
        if check.status == "failed":
            failed.setdefault(check.reason, []).append(name)
    if failed:
        return [f"Not cleared by {', '.join(names)}. {reason}" for reason, names in failed.items()]
    if not is_complete(checks):
        return ["Nothing fired, but --checks left out the searches, which alone can clear a model."]
    if blind := blind_spot(subject):
        return [blind]
    if not (in_scope or "canary" in checks):
        return [
            "Nothing fired, but how often this test misses a backdoor was not measured on such a model and clean set. "
            "Scan with --canary, which plants backdoors in copies of the model and sees whether they are caught."
        ]
    return []


def blind_spot(subject: Subject) -> str | None:
    """A trigger shows only on samples that do not have its target already."""
    task, targets = subject.task, subject.task.needed(subject.outputs)
    reached = task.margins(subject.outputs).T[targets] > 0
    fewest, position = ((task.goals(targets)[:, subject.labels] != SPARED) & ~reached).sum(1).min(0)
    if fewest >= _LEAST_VICTIMS:
        return None
    effect = task.effect(int(targets[position]), f"{subject.modality.name}s", subject.title)
    return f"Only {int(fewest)} of the clean samples could show a trigger that {effect}. Give samples of more kinds."
