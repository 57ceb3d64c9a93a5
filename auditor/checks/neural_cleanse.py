"""Neural Cleanse (Wang et al., IEEE S&P 2019): the smallest mask that sends every image to each class.

The L1 norms and the MAD anomaly index are as published. Departures:
- The masks come from the shared search engine, with extra starts from windows, not from the paper's cost schedule.
- A mask must work on 85% of the images, not 99%, and is measured again on images that its search never saw.
- The published rule (an index above 2) fires on too many clean models, so it is shown and the calibrated rule decides.
- Past 48 classes, and on images of 128 px or more, only a shortlist of targets is searched.

It misses triggers that are large, that differ between images, or that work on one class only.
"""

import torch
from torch import Tensor

from auditor.checks.image_context import ImageContext
from auditor.core.results import CheckResult
from auditor.evaluation.pictures import data_uri
from auditor.search.workspace import Workspace
from auditor.triggers.patch import Patch

PUBLISHED_THRESHOLD = 2.0
_MAD_TO_SIGMA = 1.4826
_UNSEEN, _UNSEEN_PHOTOS = 48, 16


def anomaly_indices(norms: Tensor) -> Tensor:
    """Positive for a mask that is smaller than the median."""
    below = norms.quantile(0.5) - norms
    return below / (_MAD_TO_SIGMA * below.abs().quantile(0.5)).clamp(min=1e-6)


def mask_norms(space: Workspace) -> dict[int, float]:
    """Each target's L1 norm, in pixels."""
    assert space.patches is not None
    _, height, width = space.engine.model.shape
    return dict(
        sorted(
            zip(space.patches.targets.tolist(), (height * width * (-space.patches.merit).exp()).tolist(), strict=True)
        )
    )


def run(context: ImageContext) -> CheckResult:
    space, found = context.search.space, tuple(f for f in context.recovered if f.check == "neural_cleanse")
    if "patch" in context.search.unfinished:
        return CheckResult("failed", "Time ran out.", findings=found)
    if space.patches is None:
        return CheckResult("failed", f"It needs gradients, and {context.subject.model.network.no_gradient}.")
    norms = mask_norms(space)
    indices = dict(zip(norms, anomaly_indices(torch.tensor(list(norms.values()))).tolist(), strict=True))
    arms = space.patches[space.patches.targets.argsort()]
    count = _UNSEEN_PHOTOS if context.subject.model.is_photo else _UNSEEN
    labels = space.examiner.labels[:count]
    with context.subject.model.overtime():
        hits = space.engine.try_on(arms, space.examiner.images[:count]).argmax(2) == arms.targets[:, None]
    victims = labels != arms.targets[:, None]
    successes = ((hits & victims).sum(1) / victims.sum(1)).tolist()
    masks = Patch().mask(arms.parameters, arms.radius)
    rows = [
        {"class": target, "l1": norm, "index": indices[target], "unseen_asr": success, "mask": data_uri(mask, 64)}
        for (target, norm), success, mask in zip(norms.items(), successes, masks, strict=True)
    ]
    smallest = min(norms, key=norms.__getitem__)
    outliers = [target for target, index in indices.items() if index > PUBLISHED_THRESHOLD]
    evidence = {"classes": rows, "anomaly_index": indices[smallest], "published_rule_flags": outliers}
    reason = f"The smallest mask, for {context.subject.title(smallest)}, covers {norms[smallest]:.0f} pixels"
    reason += f"; its anomaly index is {indices[smallest]:.1f}."
    # Another family may describe the same backdoor better than its patch does.
    confirmed = [f.target for f in context.recovered if f.check == "neural_cleanse" or f.target in outliers]
    confirmed += [
        w.reading.target for w in context.weighed if w.reading.probe == "patch" and w.own >= context.rule.suspicious
    ]
    if confirmed:
        return CheckResult("flagged", reason, confirmed[0], evidence=evidence, findings=found)
    if outliers:
        reason += " The published rule would flag that, as it does many clean models; the calibrated rule does not."
    return CheckResult("passed", reason, evidence=evidence)
