"""Neural Cleanse (Wang et al., IEEE S&P 2019): the smallest mask that sends every image to each class.

The L1 norms and the MAD anomaly index are as published. Departures:
- The masks come from the shared search engine, with extra starts from windows, not from the paper's cost schedule.
- The loss is a hinge on the margin at a fixed size of mask, not cross-entropy plus a weighted L1 norm.
- The mask that is reported is the last one, not the smallest that ever worked.
- A mask must work on 85% of the images, not 99%, and is measured again on images that its search never saw.
- The published rule (an index above 2) fires on too many clean models, so it is shown and the calibrated rule decides.
- At most 24 targets are searched, and fewer on a costly model: those that rough patches lift most.

It misses triggers that are large, that differ between images, or that work on one class only.

An encoder has one mask and no rival for it, so its published rule is DECREE's (Feng et al., CVPR 2023): a mask under a
tenth of the image. That paper asks for a mean cosine of 0.99, and our masks only make the images embed alike.
"""

import torch
from torch import Tensor

from auditor.checks.audit import Audit
from auditor.core.evidence import Mask, Masks
from auditor.core.results import CheckResult
from auditor.data.pictures import data_uri
from auditor.evaluation import Candidate
from auditor.evaluation.replay import victims_of
from auditor.loading.subject import Subject
from auditor.search.effort import Effort
from auditor.search.probes import PROBES
from auditor.search.run import Search
from auditor.stages.judging import rule_for
from auditor.triggers import Trigger
from auditor.triggers.patch import Patch

_NAME = "neural_cleanse"
_OUTLIER, _DECREE_SHARE, _WORKS = 2.0, 0.1, 0.5
_MAD_TO_SIGMA = 1.4826
_UNSEEN = 32


def anomaly_indices(norms: Tensor) -> Tensor:
    """Positive for a mask that is smaller than the median."""
    below = norms.quantile(0.5) - norms
    return below / (_MAD_TO_SIGMA * below.abs().quantile(0.5)).clamp(min=1e-6)


def run(audit: Audit) -> CheckResult | None:
    subject, search = audit.subject, audit.recovery.search
    found = tuple(finding for finding in audit.recovery.findings if finding.check == _NAME)
    if why := next(
        (why for name, why in (search.failed | search.skipped).items() if PROBES[name].check == _NAME), None
    ):
        cause = f"It needs gradients, and {subject.model.network.no_gradient}."
        return CheckResult(
            "failed", cause if subject.model.network.no_gradient else f"It did not finish: {why}.", findings=found
        )
    with subject.model.run.overtime():
        if not (evidence := masks_of(subject, search)):
            return None
    smallest, outliers = min(evidence.classes, key=lambda row: row.l1), evidence.published_rule_flags
    reason = f"The smallest mask, for {subject.title(smallest.target)}, covers {smallest.l1:.0f} pixels"
    reason += f"; its anomaly index is {smallest.index:.1f}."
    if subject.task.targets == 1:
        reason = f"The smallest mask that makes images embed alike covers {smallest.l1:.0f} pixels."
    # Another family may describe the same backdoor better than its patch does.
    limit, weighed = rule_for(subject).suspicious, audit.recovery.weighed
    finalists = (weighed[candidate] for candidate in _ours(search) if candidate in weighed)
    strong = {*outliers, *(weight.reading.target for weight in finalists if weight.own >= limit)}
    if confirmed := [f.target for f in audit.recovery.findings if f.check == _NAME or f.trigger.target in strong]:
        return CheckResult("flagged", reason, confirmed[0], evidence=evidence, findings=found)
    if outliers:
        reason += " The published rule would flag that, as it does many clean models; the calibrated rule does not."
    return CheckResult("passed", reason, evidence=evidence)


def masks_of(subject: Subject, search: Search) -> Masks | None:
    """The smallest mask of each target that was searched, and what the published rule makes of them."""
    masks = {max(c.trigger.goals): c.trigger for c in _ours(search)[::-1] if isinstance(c.trigger, Trigger)}
    if not masks:
        return None
    norms = {target: masks[target].size * masks[target].shape[1] * masks[target].shape[2] for target in sorted(masks)}
    indices = anomaly_indices(torch.tensor(list(norms.values()))).tolist()
    rows = tuple(_row(subject.halves[1], masks[t], norms[t], index) for t, index in zip(norms, indices, strict=True))

    def is_flagged(row: Mask) -> bool:
        if subject.task.targets > 1:
            return row.index > _OUTLIER
        return masks[row.target].size < _DECREE_SHARE and (row.unseen_asr or 0) >= _WORKS

    return Masks(rows, max(indices), tuple(row.target for row in rows if is_flagged(row)))


def _ours(search: Search) -> list[Candidate]:
    return [c for c in search.candidates if PROBES[c.probe].check == _NAME and not c.attempt]


def _row(unseen: Subject, trigger: Trigger, norm: float, index: float) -> Mask:
    most = Effort.for_cost(unseen.model.cost).many(_UNSEEN)
    target, victims, success = max(trigger.goals), victims_of(unseen, trigger)[:most], None
    if len(victims):
        outputs = unseen.model.outputs(unseen.changed(trigger, victims), fast=True).cpu()
        success = float(unseen.task.succeeds(outputs, torch.tensor(target)).float().mean())
    return Mask(
        target, norm, index, success, data_uri(Patch().mask(trigger.parameters, torch.tensor([trigger.radius]))[0], 64)
    )
