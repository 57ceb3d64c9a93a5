"""From the checks' results to one verdict, and the reasons for it in plain words."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from auditor.core.errors import InputError, OutOfTime, first_line
from auditor.core.files import without_folders
from auditor.core.results import CheckResult, Finding, Verdict, is_complete
from auditor.loading.subject import Subject


def run_check(subject: Subject, chosen: bool, check: Callable[[], CheckResult]) -> CheckResult:
    if subject.unfit:
        return CheckResult("skipped", "The model does not fit the clean set.")
    if not chosen:
        return CheckResult("skipped", "Left out by --checks.")
    try:
        return subject.model.within_memory(check)
    except InputError:
        raise
    except OutOfTime:
        return CheckResult("failed", "Time ran out.")
    except Exception as error:  # one broken check must neither hide the others nor count as a pass
        return CheckResult("failed", f"It stopped with {type(error).__name__}: {without_folders(first_line(error))}")


def strongest_findings(subject: Subject, checks: Mapping[str, CheckResult]) -> tuple[Finding, ...]:
    """Strongest first. Several screens may report the same inputs; one of those stands for all."""
    ranked = sorted((f for check in checks.values() for f in check.findings), key=lambda f: (-f.proven, -f.score))
    unique: dict[tuple[str, tuple[str, ...]], Finding] = {}
    for finding in ranked:
        unique.setdefault((finding.id, finding.nodes), replace(finding, summary=_sentence(subject, finding)))
    return tuple(unique.values())


def decide(
    subject: Subject, checks: Mapping[str, CheckResult], findings: Sequence[Finding], in_scope: bool
) -> tuple[Verdict, list[str]]:
    if findings:
        reasons = [finding.summary for finding in findings]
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
    failed: dict[str, list[str]] = {}
    for name, check in checks.items():
        if check.status == "failed":
            failed.setdefault(check.reason, []).append(name)
    if failed:
        return "inconclusive", [f"Not cleared by {', '.join(names)}. {reason}" for reason, names in failed.items()]
    if not is_complete(checks):
        return "inconclusive", ["Nothing fired, but --checks left out the searches, which alone can clear a model."]
    return "no_backdoor_found", [
        "No trigger that the search could build works better than those that clean models have."
    ]


def _sentence(subject: Subject, finding: Finding) -> str:
    opening = finding.description[0].upper() + finding.description[1:]
    goal = "a wrong class" if finding.target is None else subject.title(finding.target)
    if not finding.attack.total:
        return f"{opening} sends them to {goal}, by a route through the model that clean inputs do not take."
    noun = f"{subject.model.medium}s"
    victims = noun if finding.source is None else f"{noun} of {subject.title(finding.source)}"
    unseen = f" The search never saw those {noun}." if finding.trigger else ""
    return f"{opening} sends {finding.attack.hits} of {finding.attack.total} {victims} to {goal}.{unseen}"
