"""Neural Cleanse (Wang et al., IEEE S&P 2019): the smallest mask that sends every image to each class.

The L1 norms and the MAD anomaly index are as published. Departures:
- The masks come from the shared search engine, with extra starts from windows, not from the paper's cost schedule.
- The loss is a hinge on the margin at a fixed size of mask, not cross-entropy plus a weighted L1 norm.
- The mask that is reported is the last one, not the smallest that ever worked.
- A mask must work on 85% of the images, not 99%, and is measured again on images that its search never saw.
- The published rule (an index above 2) fires on too many clean models, so it is shown and the calibrated rule decides.
- At most 24 targets are searched, and fewer on a costly model: those that rough patches lift most.

It misses triggers that are large, that differ between images, or that work on one class only.
"""

import torch
from torch import Tensor

from auditor.checks.audit import Audit
from auditor.core.evidence import Mask, Masks
from auditor.core.results import CheckResult
from auditor.data.pictures import data_uri
from auditor.evaluation.replay import victims_of
from auditor.loading.subject import Subject
from auditor.search.probes import PROBES
from auditor.stages.judging import rule_for
from auditor.triggers import Trigger
from auditor.triggers.patch import Patch

_NAME = "neural_cleanse"
PUBLISHED_THRESHOLD = 2.0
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
    ours = [c for c in search.candidates if PROBES[c.probe].check == _NAME and not c.attempt]
    masks = {max(c.trigger.goals): c.trigger for c in ours[::-1] if isinstance(c.trigger, Trigger)}
    if not masks:
        return None
    norms = {target: masks[target].size * masks[target].shape[1] * masks[target].shape[2] for target in sorted(masks)}
    indices = dict(zip(norms, anomaly_indices(torch.tensor(list(norms.values()))).tolist(), strict=True))
    with subject.model.run.overtime():
        rows = tuple(_row(subject.halves[1], masks[target], norms[target], indices[target]) for target in norms)
    smallest = min(norms, key=norms.__getitem__)
    outliers = tuple(target for target, index in indices.items() if index > PUBLISHED_THRESHOLD)
    evidence = Masks(rows, indices[smallest], outliers)
    reason = f"The smallest mask, for {subject.title(smallest)}, covers {norms[smallest]:.0f} pixels"
    reason += f"; its anomaly index is {indices[smallest]:.1f}."
    # Another family may describe the same backdoor better than its patch does.
    limit, weighed = rule_for(subject).suspicious, audit.recovery.weighed
    strong = {*outliers, *(weighed[c].reading.target for c in ours if c in weighed and weighed[c].own >= limit)}
    if confirmed := [f.target for f in audit.recovery.findings if f.check == _NAME or f.trigger.target in strong]:
        return CheckResult("flagged", reason, confirmed[0], evidence=evidence, findings=found)
    if outliers:
        reason += " The published rule would flag that, as it does many clean models; the calibrated rule does not."
    return CheckResult("passed", reason, evidence=evidence)


def _row(unseen: Subject, trigger: Trigger, norm: float, index: float) -> Mask:
    target, victims, success = max(trigger.goals), victims_of(unseen, trigger)[:_UNSEEN], None
    if len(victims):
        outputs = unseen.model.outputs(unseen.changed(trigger, victims), fast=True).cpu()
        success = float(unseen.task.succeeds(outputs, torch.tensor(target)).float().mean())
    return Mask(
        target, norm, index, success, data_uri(Patch().mask(trigger.parameters, torch.tensor([trigger.radius]))[0], 64)
    )
