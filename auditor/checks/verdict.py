"""From the checks' results to one verdict, and the reasons for it in plain words."""

from collections.abc import Mapping, Sequence

from auditor.core.evidence import Comparison
from auditor.core.results import CheckResult, Finding, Verdict, check_title, is_complete, is_copy_of_base
from auditor.core.sentences import capitalised, listed
from auditor.loading.subject import Subject
from auditor.triggers import SPARED

_LEAST_VICTIMS = 12


def strongest_findings(checks: Mapping[str, CheckResult]) -> tuple[Finding, ...]:
    """Strongest first. Several screens may report the same inputs: the combined one, or the fullest, stands for all."""
    ranked = sorted(
        (finding for check in checks.values() for finding in check.findings),
        key=lambda f: (-f.proven, -f.score, f.check != "combined_screen", -len(f.inputs)),
    )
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
    if is_copy_of_base(checks) and is_complete(checks):
        return "no_backdoor_found", [
            "It is an exact copy of the base, so it has no backdoor that the base lacks. Neither was searched."
        ]
    if obstacles := _obstacles(subject, checks, in_scope):
        return "inconclusive", obstacles
    if (
        isinstance(compared := checks.get("comparison", CheckResult("skipped", "")).evidence, Comparison)
        and compared.inherited
    ):
        return "no_backdoor_found", ["Every trigger that stood out works as well on the base, so none of them is new."]
    return "no_backdoor_found", [
        "The search tried to build a trigger. Any model can be fooled a little, and this one was no easier to fool "
        "than models that are known to be clean."
    ]


def _obstacles(subject: Subject, checks: Mapping[str, CheckResult], in_scope: bool) -> list[str]:
    """Why finding nothing does not clear this model."""
    if subject.unfit:
        return [f"{capitalised(subject.unfit)}."]
    if blind := blind_spot(subject):
        return [blind]
    if failures := _failures(checks):
        return failures
    if not is_complete(checks):
        return ["Nothing was found, but --checks left out the searches, which alone can clear a model."]
    if not (in_scope or "canary" in checks):
        return [
            "Nothing was found, but how often this test misses a backdoor is unknown for such a model and clean set. "
            "Scan with --canary, which plants backdoors in copies of the model and sees whether they are caught."
        ]
    return []


def _failures(checks: Mapping[str, CheckResult]) -> list[str]:
    """One sentence for each cause."""
    late, broken = [], dict[str, list[str]]()
    for name, check in checks.items():
        if check.ran_out_of_time:
            late.append(check_title(name))
        elif check.status == "failed":
            broken.setdefault(check.reason, []).append(check_title(name))
    reasons = [f"{listed(titles)} could not clear the model. {reason}" for reason, titles in broken.items()]
    if late:
        reasons.append(f"Time ran out before {listed(late)} could finish. Give it more time with --time-limit.")
    return reasons


def blind_spot(subject: Subject) -> str | None:
    """A trigger shows only on samples that do not have its target already."""
    task, targets = subject.task, subject.task.needed(subject.outputs)
    reached = task.margins(subject.outputs).T[targets] > 0
    fewest, position = ((task.goals(targets)[:, subject.labels] != SPARED) & ~reached).sum(1).min(0)
    if fewest >= _LEAST_VICTIMS:
        return None
    effect = task.effect(int(targets[position]), f"{subject.modality.name}s", subject.title)
    return f"Only {int(fewest)} of the clean samples could show a trigger that {effect}. Give samples of more kinds."
