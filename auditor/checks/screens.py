"""Orion, TED, their combined score and Activation Clustering, as checks of a scan.

With suspect inputs they do their published job. Without, they cannot judge the model: they look the clean set over,
and show whether a run-time guard would catch the recovered trigger.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from auditor.checks.audit import Audit
from auditor.core.errors import failure
from auditor.core.evidence import Evidence, ScreenScores
from auditor.core.rates import Rate
from auditor.core.results import CheckResult, Finding
from auditor.evaluation.findings import finding_id
from auditor.screens.clustering import cluster_classes, cluster_evidence, poisoned
from auditor.screens.concentration import concentration
from auditor.screens.traces import thinned
from auditor.stages.screening import Screened

_LISTED = 20
_FAR_OUT = 2.0  # times the threshold: a clean sample past this is worth a look
_SUSPECTS_SCORE = 0.6
_NOUNS = {
    "suspects": "suspect inputs",
    "recovered_trigger": "inputs that carry the recovered trigger",
    "clean_set": "clean inputs",
}
_Seen = tuple[Tensor, str, Evidence]  # which inputs were flagged, a sentence, and the evidence


def _scores(method: str, audit: Audit, screened: Screened) -> _Seen:
    screen, scores = screened.screen, screened.scores
    clean, values, threshold = (
        getattr(screen.clean, method),
        getattr(scores, method),
        screen.threshold(audit.fpr, method),
    )
    flagged, far_out = values > threshold, torch.nonzero(clean > _FAR_OUT * threshold)[:, 0].tolist()
    groups, levels = {"clean": screen.clean, "examined": scores}, torch.tensor([0.25, 0.5, 0.75])
    worst = values.nan_to_num(-1).argsort(descending=True)[: _LISTED if screened.names else 0].tolist()
    evidence = ScreenScores(
        threshold=threshold,
        fpr=audit.fpr,
        clean=tuple(thinned(clean)),
        examined=tuple(thinned(values)),
        flagged=Rate.of(flagged),
        unusual_clean_inputs=tuple(audit.subject.clean.samples[n].name for n in far_out[:_LISTED]),
        trajectories={
            name: s.ranks.quantile(levels, 0).tolist() for name, s in groups.items() if len(s) and method == "ted"
        },
        worst=tuple(screened.names[n] for n in worst if flagged[n]),
        unreadable=screened.unreadable,
    )
    if screened.examined == "clean_set":
        return flagged, f"{len(far_out)} of the {len(clean)} clean inputs lie far outside the rest.", evidence
    return flagged, f"It flags {int(flagged.sum())} of {len(flagged)} {_NOUNS[screened.examined]}.", evidence


def _clusters(audit: Audit, screened: Screened) -> _Seen | None:
    flagged = screened.scores.combined > screened.screen.threshold(audit.fpr)
    if not (clusters := cluster_classes(screened.screen, screened.scores, screened.labels, flagged)):
        return None
    worst = clusters[0]
    place = f"{audit.subject.title(worst.label)}, at a silhouette of {worst.silhouette:.2f}"
    reason = f"{len(worst.poisoned)} {_NOUNS[screened.examined]} cluster apart within {place}."
    if not len(worst.poisoned):
        reason = f"No cluster looks triggered. The sharpest split is in {place}."
    return poisoned(clusters, len(flagged)), reason, cluster_evidence(clusters)


def _check(name: str, look: Callable[[Audit, Screened], _Seen | None], audit: Audit) -> CheckResult:
    subject, screened = audit.subject, audit.screened
    if not isinstance(screened, Screened):
        if not subject.model.layers:
            return CheckResult("failed" if audit.has_suspects else "skipped", "The model has no hidden layer to watch.")
        return CheckResult("failed", f"It did not finish: {failure(screened or Exception())}.")
    if not (seen := look(audit, screened)):
        return CheckResult("skipped", "No class has enough members to cluster.")
    flagged, reason, evidence = seen
    if not audit.has_suspects:
        reason += " With no suspect inputs, this does not judge the model."
        return CheckResult("informative", reason, None, screened.examined, evidence)
    if not (found := concentration(subject, screened.scores, flagged, audit.fpr)):
        reason += " Nothing gathers on one class beyond what chance or damaged inputs explain."
        return CheckResult("passed", reason, None, screened.examined, evidence)
    description, goal = f"something that {found.count} of the suspect inputs carry", subject.title(found.target)
    finding = Finding(
        id=finding_id(subject, "suspect_inputs", found.target),
        kind="suspect_inputs",
        check=name,
        target=found.target,
        source=None,
        asr_counts=Rate(),
        score=_SUSPECTS_SCORE,
        proven=False,
        description=description,
        summary=f"{description.capitalize()} sends them to {goal}, by a route that clean inputs do not take.",
    )
    reason += f" {found.count} of them go to {goal}."
    return CheckResult("flagged", reason, found.target, screened.examined, evidence, (finding,))


activation_clustering = partial(_check, "activation_clustering", _clusters)
orion = partial(_check, "orion", partial(_scores, "orion"))
ted = partial(_check, "ted", partial(_scores, "ted"))
combined = partial(_check, "combined_screen", partial(_scores, "combined"))
