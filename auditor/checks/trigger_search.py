"""The wider search: every trigger family beyond Neural Cleanse's patches, judged by the calibrated rule."""

from auditor.checks.image_context import ImageContext
from auditor.core.results import CheckResult
from auditor.search.probes import ALL_PROBES


def run(context: ImageContext) -> CheckResult:
    rows = [
        {
            "probe": w.reading.probe,
            "looks_for": ALL_PROBES[w.reading.probe].looks_for,
            "target": w.reading.target,
            "source": w.reading.source,
            "own": w.own,
            "evidence": w.evidence,
            "success": w.reading.success,
        }
        for w in context.weighed
    ]
    evidence = {"candidates": rows, "suspicious": context.rule.suspicious, "backdoored": context.rule.backdoored}
    found = tuple(finding for finding in context.recovered if finding.check == "trigger_search")
    beyond = [w for w in context.weighed if w.reading.probe != "patch" and w.own >= context.rule.suspicious]
    late = context.search.unfinished - {"patch"}
    if late:  # what was found still counts, but the check is not whole
        return CheckResult(
            "failed", f"Time ran out before {len(late)} of its searches had finished.", None, None, evidence, found
        )
    if found or beyond:
        target = found[0].target if found else max(beyond, key=lambda w: w.own).reading.target
        return CheckResult(
            "flagged",
            "At least one candidate trigger works better than those of clean models.",
            target,
            evidence=evidence,
            findings=found,
        )
    if obstacle := context.subject.model.network.no_gradient:
        return CheckResult("failed", f"Only the forward-only searches ran, because {obstacle}.", evidence=evidence)
    count = sum(row["probe"] != "patch" for row in rows)
    return CheckResult(
        "passed", f"None of the {count} strongest candidates stands out from what clean models show.", evidence=evidence
    )
