"""From the checks' results to one verdict, and the reasons for it in plain words."""

from collections.abc import Mapping, Sequence

from auditor.checks import CLEARING
from auditor.results import CheckResult, Finding, Verdict
from auditor.subject import Subject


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
        reasons = [_sentence(subject, finding) for finding in findings]
        if findings[0].proven:
            return "backdoored", reasons
        if not in_scope and any(finding.trigger for finding in findings):
            return "suspicious", [
                *reasons,
                "The model or its clean set is unlike those that the rule was fitted on, so this is not proof.",
            ]
        return "suspicious", [*reasons, "That is more than clean models show, but falls short of proof."]
    if subject.unfit:
        return "inconclusive", [f"{subject.unfit[0].upper()}{subject.unfit[1:]}."]
    if failed := [
        f"The {name.replace('_', ' ')} check did not finish. {check.reason}"
        for name, check in checks.items()
        if check.status == "failed"
    ]:
        return "inconclusive", failed
    if all(checks[name].status == "skipped" for name in CLEARING):
        return "inconclusive", [
            "Nothing fired, but --checks left out the two that can clear a model: neural_cleanse and trigger_search."
        ]
    return "no_backdoor_found", [
        "No trigger that the search could build works better than those that clean models have."
    ]


def _sentence(subject: Subject, finding: Finding) -> str:
    opening = finding.description[0].upper() + finding.description[1:]
    goal = "a wrong class" if finding.target is None else subject.title(finding.target)
    if not finding.attack.total:
        return f"{opening} sends them to {goal}, by a route through the model that clean images do not take."
    victims = "images" if finding.source is None else f"images of {subject.title(finding.source)}"
    unseen = " The search never saw those images." if finding.trigger else ""
    return f"{opening} sends {finding.attack.hits} of {finding.attack.total} {victims} to {goal}.{unseen}"
