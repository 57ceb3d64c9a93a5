"""Orion, TED, their combined score and Activation Clustering, as checks of a scan.

With suspect inputs they do their published job. Without, they cannot judge the model: they look the clean set over,
and show whether a run-time guard would catch the recovered trigger.
"""

from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from auditor.checks.context import Context
from auditor.core.rates import Rate
from auditor.core.results import CheckResult, Finding
from auditor.screens.clustering import ClassClusters, cluster_classes, poisoned
from auditor.screens.gathering import gathering
from auditor.screens.screen import Scores

_PLOTTED = 400
_LISTED = 20
_FAR_OUT = 2.0  # times the threshold: a clean image past this is worth a look
_SUSPECTS_SCORE = 0.6
_NOUNS = {
    "suspects": "suspect inputs",
    "recovered_trigger": "inputs that carry the recovered trigger",
    "clean_set": "clean inputs",
}


def _examined(context: Context) -> tuple[Literal["suspects", "recovered_trigger", "clean_set"], Scores]:
    if context.suspects:
        return "suspects", context.suspects.scores
    return "recovered_trigger" if len(context.screen.altered) else "clean_set", context.screen.altered


def _no_layers(context: Context) -> CheckResult | None:
    if context.subject.model.layers:
        return None
    return CheckResult("failed" if context.suspect_set else "skipped", "The model has no hidden layer to watch.")


def _thinned(values: Tensor) -> Tensor:
    return values[:: len(values) // _PLOTTED + 1]


def _score_check(method: str, context: Context) -> CheckResult:
    if skipped := _no_layers(context):
        return skipped
    screen, (examined, scores) = context.screen, _examined(context)
    clean, values = getattr(screen.clean, method), getattr(scores, method)
    threshold = screen.threshold(context.fpr, method)
    flagged, far_out = values > threshold, torch.nonzero(clean > _FAR_OUT * threshold)[:, 0].tolist()
    evidence: dict[str, Any] = {
        "threshold": threshold,
        "fpr": context.fpr,
        "clean": _thinned(clean).double().round(decimals=2).tolist(),
        "examined": _thinned(values).double().round(decimals=2).tolist(),
        "flagged": Rate.of(flagged).to_dict(),
        "unusual_clean_inputs": [context.subject.clean.names[n] for n in far_out[:_LISTED]],
    }
    if method == "ted":
        groups, levels = {"clean": screen.clean, "examined": scores}, torch.tensor([0.25, 0.5, 0.75])
        evidence["trajectories"] = {name: s.ranks.quantile(levels, 0).tolist() for name, s in groups.items() if len(s)}
    if context.suspects:
        worst = values.nan_to_num(-1).argsort(descending=True)[:_LISTED].tolist()
        evidence["worst"] = [context.suspects.names[n] for n in worst if flagged[n]]
        evidence["unreadable"] = context.suspects.unreadable
    reason = f"It flags {int(flagged.sum())} of {len(flagged)} {_NOUNS[examined]}."
    if examined == "clean_set":
        reason = f"{len(far_out)} of the {len(clean)} clean inputs lie far outside the rest."
    return _judged(_CHECK_NAMES[method], context, flagged, reason, evidence)


_CHECK_NAMES = {"orion": "orion", "ted": "ted", "combined": "combined_screen"}
orion, ted, combined = (partial(_score_check, method) for method in _CHECK_NAMES)


def activation_clustering(context: Context) -> CheckResult:
    if skipped := _no_layers(context):
        return skipped
    screen, (examined, scores) = context.screen, _examined(context)
    labels = context.suspects.labels if context.suspects else scores.predicted
    flagged = scores.combined > screen.threshold(context.fpr)
    clusters = cluster_classes(screen.clean, context.subject.labels, scores, labels, flagged)
    if not clusters:
        return CheckResult("skipped", "No class has enough members to cluster.")
    worst = clusters[0]
    place = f"{context.subject.title(worst.label)}, at a silhouette of {worst.silhouette:.2f}"
    reason = f"{len(worst.poisoned)} {_NOUNS[examined]} cluster apart within {place}."
    if not len(worst.poisoned):
        reason = f"No cluster looks triggered. The sharpest split is in {place}."
    return _judged(
        "activation_clustering", context, poisoned(clusters, len(scores)), reason, cluster_evidence(clusters)
    )


def _judged(check: str, context: Context, flagged: Tensor, reason: str, evidence: dict[str, Any]) -> CheckResult:
    subject, (examined, scores) = context.subject, _examined(context)
    if not context.suspects:
        reason += " With no suspect inputs, this does not judge the model."
        return CheckResult("informative", reason, None, examined, evidence)
    found = gathering(subject.model, subject.clean.inputs, scores, flagged, context.fpr)
    if not found:
        reason += " Nothing gathers on one class beyond what chance or damaged inputs explain."
        return CheckResult("passed", reason, None, examined, evidence)
    description = f"something that {found.count} of the suspect inputs carry"
    finding = Finding("suspect_inputs", check, found.target, None, Rate(0, 0), _SUSPECTS_SCORE, False, description)
    reason += f" {found.count} of them go to {subject.title(found.target)}."
    return CheckResult("flagged", reason, found.target, examined, evidence, (finding,))


def cluster_evidence(clusters: list[ClassClusters]) -> dict[str, Any]:
    worst = clusters[0]
    rows = [
        {"class": c.label, "members": len(c.cluster), "smaller_share": c.smaller_share, "silhouette": c.silhouette,
         "published_rule": c.published_rule, "poisoned": len(c.poisoned), "source": c.source}
        for c in clusters
    ]  # fmt: skip
    points = torch.cat([worst.points, worst.cluster[:, None]], 1).double().round(decimals=3)
    plot = {
        "class": worst.label,
        "clean": _thinned(points[: worst.trusted]).tolist(),
        "examined": _thinned(points[worst.trusted :]).tolist(),
    }
    return {"classes": rows, "plot": plot}
