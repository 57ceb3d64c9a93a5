"""One module for each type of evidence, with a template of the same name. Its sentences and charts share one source."""

from collections.abc import Callable
from typing import Any

from auditor.core.results import AuditResult, CheckResult
from auditor.report.views.blocks import Shown
from auditor.report.views.evidence import canaries, candidates, clusters, comparison, masks, scores

VIEWS: dict[str, Callable[[Any, CheckResult, AuditResult], Shown]] = {
    "none": lambda evidence, check, result: Shown(says=[check.reason]),
    "masks": masks.show,
    "candidates": candidates.show,
    "scores": scores.show,
    "clusters": clusters.show,
    "canaries": canaries.show,
    "comparison": comparison.show,
}
