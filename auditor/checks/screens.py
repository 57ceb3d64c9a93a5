"""Orion, TED, their combined score and Activation Clustering, as checks of a scan.

With suspect inputs they do their published job. Without, they cannot judge the model: they look the clean set over,
and show whether a run-time guard would catch the recovered trigger.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from auditor.checks.audit import Audit
from auditor.core.errors import failure
from auditor.core.evidence import FAR_OUT, Clusters, ScreenScores
from auditor.core.rates import Rate
from auditor.core.results import CheckResult, Finding
from auditor.core.sentences import capitalised, screen_reason
from auditor.evaluation.findings import finding_id
from auditor.loading.subject import Subject
from auditor.screens.clustering import cluster_classes, cluster_evidence, poisoned
from auditor.screens.concentration import concentration
from auditor.screens.plotted import plotted
from auditor.stages.screening import Screened

_SUSPECTS_SCORE = 0.6
_QUARTILES = torch.tensor([0.25, 0.5, 0.75])
_Seen = tuple[Tensor, ScreenScores | Clusters]  # which inputs were flagged, and the evidence


def _scores(method: str, audit: Audit, screened: Screened) -> _Seen:
    screen, scores = screened.screen, screened.scores
    clean, values = getattr(screen.clean, method), getattr(scores, method)
    threshold, clean_names = screen.threshold(audit.fpr, method), [s.name for s in audit.subject.clean.samples]
    flagged, far_out = values > threshold, clean > FAR_OUT * threshold
    groups = {"clean": screen.clean, "examined": scores, "flagged": scores[flagged], "unflagged": scores[~flagged]}
    kept_clean, kept = plotted(far_out), plotted(flagged)
    return flagged, ScreenScores(
        threshold=_number(threshold),
        fpr=audit.fpr,
        clean=tuple(map(_number, clean[kept_clean].tolist())),  # not rounded, which could move one over the threshold
        examined=tuple(map(_number, values[kept].tolist())),
        flagged=Rate.of(flagged),
        unusual_clean_inputs=_worst_first(clean_names, clean, far_out),
        trajectories={
            name: s.ranks.quantile(_QUARTILES, 0).tolist() for name, s in groups.items() if len(s) and method == "ted"
        },
        worst=_worst_first(screened.names, values, flagged) if audit.has_suspects else (),
        unreadable=screened.unreadable,
        clean_names=tuple(clean_names[n] for n in kept_clean),
        examined_names=tuple(screened.names[n] for n in kept),
        clean_total=len(clean),
    )


def _clusters(audit: Audit, screened: Screened) -> _Seen | None:
    threshold = screened.screen.threshold(audit.fpr)
    if not (clusters := cluster_classes(screened.screen, screened.scores, screened.labels, threshold)):
        return None
    return poisoned(clusters, len(screened.scores)), cluster_evidence(screened.screen, clusters, screened.names)


def _check(name: str, look: Callable[[Audit, Screened], _Seen | None], audit: Audit) -> CheckResult:
    subject, screened = audit.subject, audit.screened
    if not isinstance(screened, Screened):
        if not subject.model.layers:
            return CheckResult("failed" if audit.has_suspects else "skipped", "The model has no hidden layer to watch.")
        return CheckResult("failed", f"It did not finish: {failure(screened or Exception())}.")
    if not (seen := look(audit, screened)):
        return CheckResult("skipped", "No class has enough members to cluster.")
    flagged, evidence = seen
    result = CheckResult("passed" if audit.has_suspects else "informative", "", None, screened.examined, evidence)
    if audit.has_suspects and (found := concentration(subject, screened.scores, flagged, audit.fpr)):
        gathered = flagged & (screened.scores.predicted == found.target)
        inputs = _worst_first(screened.names, screened.scores.combined, gathered)
        finding, evidence = _finding(subject, name, found.target, inputs), replace(evidence, gathered=len(inputs))
        result = replace(result, status="flagged", target=found.target, evidence=evidence, findings=(finding,))
    return replace(result, reason=screen_reason(result, subject.title))


def _finding(subject: Subject, check: str, target: int, inputs: tuple[str, ...]) -> Finding:
    description = f"something that {len(inputs):,} of the suspect inputs carry"
    effect = f"sends them to {subject.title(target)}, by a route that clean inputs do not take"
    return Finding(
        id=finding_id(subject, "suspect_inputs", target),
        kind="suspect_inputs",
        check=check,
        target=target,
        source=None,
        asr_counts=Rate(),
        score=_SUSPECTS_SCORE,
        proven=False,
        description=description,
        summary=f"{capitalised(description)} {effect}.",
        inputs=inputs,
    )


def _worst_first(names: list[str], scores: Tensor, chosen: Tensor) -> tuple[str, ...]:
    positions = torch.nonzero(chosen)[:, 0]
    return tuple(names[n] for n in positions[scores[positions].argsort(descending=True, stable=True)].tolist())


def _number(value: float) -> float | None:
    """A screen that abstains gives NaN."""
    return value if math.isfinite(value) else None


activation_clustering = partial(_check, "activation_clustering", _clusters)
orion = partial(_check, "orion", partial(_scores, "orion"))
ted = partial(_check, "ted", partial(_scores, "ted"))
combined = partial(_check, "combined_screen", partial(_scores, "combined"))
