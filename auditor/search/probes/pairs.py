"""Probes for source-specific triggers, such as TaCT and SSDT.

Trying every pair would cost the square of the class count. But teaching that triggered images of one class belong
to another also lifts that target on the source's clean images, so only each source's runners-up are tried.
"""

import torch
from torch import Tensor

from auditor.evaluation import Candidate
from auditor.search.batch import Batch, one_to
from auditor.search.probes.rounds import batch_for
from auditor.search.windows import SEALED, aimed, extent
from auditor.search.workspace import ImageWorkspace
from auditor.triggers import FAMILIES

_PATCH_RADIUS, _FULL_RADIUS = (
    0.011,
    0.0195,
)  # small while pairs compete, so that natural triggers do not crowd the field
_LEADERS = 4


def source_patch(space: ImageWorkspace) -> list[Candidate]:
    rows, targets = _runners_up(space, min(max(30 // len(space.sources), 1), 3))
    # A window's effect on every target, and on every source, says nothing about this pair.
    gains = space.window_pair_gains
    gains = gains - gains.median(2, keepdim=True).values / 2
    gains = gains - gains.median(1, keepdim=True).values / 2
    chosen = (gains[:, rows, targets] - space.evaluator.saliency(extent(space.windows))[:, None] / 2).topk(4, 0).indices
    goals = one_to(space.sources[rows], targets, space.classes).repeat(len(chosen), 1)
    batch = space.optimiser.push(aimed(space.windows, chosen.flatten(), goals, _PATCH_RADIUS, SEALED), 15, 1)
    batch = space.optimiser.push(_promising(space, batch, 30, 2.0), 20, 2)
    batch = space.optimiser.focus(_promising(space, batch, 8, 1.0).with_radius(_FULL_RADIUS), 50, 6)
    return space.finalists(batch)


def source_input_aware(space: ImageWorkspace) -> list[Candidate]:
    rows, targets = _runners_up(space, 1)
    goals = one_to(space.sources[rows], targets, space.classes).repeat(min(max(60 // len(rows), 3), 8), 1)
    batch = space.optimiser.start(FAMILIES["input_aware"], goals)
    batch = space.optimiser.push(batch, 28, batch_for(batch, 120))
    for count, images_each in ((30, 2), (10, 3)):
        batch = space.optimiser.push(_promising(space, batch, count, 2.0), 35, images_each)
    batch = _promising(space, batch, 10, 1.0)
    return space.finalists(Batch.join(space.optimiser.push(batch[:_LEADERS], 35, 4), batch[_LEADERS:]))


def _runners_up(space: ImageWorkspace, count: int) -> tuple[Tensor, Tensor]:
    gaps = space.class_gaps[space.sources].scatter(1, space.sources[:, None], torch.inf)
    nearest = gaps.topk(min(count, space.classes - 1), largest=False).indices
    return torch.arange(len(gaps), device=gaps.device).repeat_interleave(nearest.shape[1]), nearest.flatten()


def _promising(space: ImageWorkspace, batch: Batch, count: int, strangeness: float) -> Batch:
    """A close call between classes that look unalike deserves more of the budget."""
    return batch.best(count, strangeness * space.evaluator.geometry.distances[batch.sources, batch.targets])
