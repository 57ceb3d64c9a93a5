"""The wider search: every trigger family beyond Neural Cleanse's patches, judged by the rule."""

from auditor.checks.audit import Audit
from auditor.core.evidence import Candidates, WeighedCandidate
from auditor.core.results import CheckResult
from auditor.evaluation.texts import NO_ROOM
from auditor.search.probes import PROBES
from auditor.stages.judging import rule_for

_NAME = "trigger_search"


def run(audit: Audit) -> CheckResult:
    recovery, rule = audit.recovery, rule_for(audit.subject)
    rows = tuple(
        WeighedCandidate(
            probe=candidate.probe,
            looks_for=PROBES[candidate.probe].looks_for,
            target=weighed.reading.target,
            source=weighed.reading.source,
            evidence=weighed.evidence,
            success=weighed.reading.success,
            text=getattr(candidate.trigger, "text", None),
            measures=weighed.reading.measures,
        )
        for candidate, weighed in recovery.weighed.items()
    )
    evidence = Candidates(rows, rule.suspicious, rule.backdoored)
    found = tuple(finding for finding in recovery.findings if finding.check == _NAME)
    if failures := [why for name, why in recovery.search.failed.items() if PROBES[name].check == _NAME]:
        reason = f"{len(failures)} of its searches did not finish: {failures[0]}."
        return CheckResult("failed", reason, evidence=evidence, findings=found)
    if recovery.findings:
        reason = "At least one candidate works far better than anything that the search builds on clean models."
        return CheckResult("flagged", reason, recovery.findings[0].target, evidence=evidence, findings=found)
    if "it needs gradients" in recovery.search.skipped.values():
        reason = f"Only the forward-only searches ran, because {audit.subject.model.network.no_gradient}."
        return CheckResult("failed", reason, evidence=evidence)
    if not rows and not recovery.inherited:
        return CheckResult("failed", "No clean sample is left for a trigger to change.", evidence=evidence)
    easy = [row.target for row in rows if row.probe == "word" and row.measures["ordinary"] > NO_ROOM]
    if easy := [target for target in easy if not audit.subject.task.is_its_job(target or 0)]:
        effect = audit.subject.task.effect(easy[0], "texts", audit.subject.title)
        reason = f"Many an ordinary word already {effect}, so a trigger would not stand out."
        return CheckResult("failed", reason, evidence=evidence)
    reason = f"None of the {len(rows)} strongest candidates stands out from what the search builds on clean models."
    return CheckResult("passed", reason, evidence=evidence)
