"""Probes for source-specific triggers, such as TaCT and SSDT.

Trying every pair would cost the square of the class count. But teaching a model that armed images of one class belong
to another also lifts that target on the source's clean images, so only each source's runners-up are tried.
"""

import torch
from torch import Tensor

from auditor.search.arms import Arms, one_to
from auditor.search.examiner import Candidate
from auditor.search.probes.rounds import batch_for
from auditor.search.windows import SEALED, aimed, extent
from auditor.search.workspace import Workspace
from auditor.triggers import FAMILIES

_PATCH_RADIUS, _FULL_RADIUS = (
    0.011,
    0.0195,
)  # small while pairs compete, so that natural triggers do not crowd the field
_LEADERS = 4


def source_patch(space: Workspace) -> list[Candidate]:
    rows, targets = _runners_up(space, min(max(30 // len(space.sources), 1), 3))
    # A window's effect on every target, and on every source, says nothing about this pair.
    gains = space.window_pair_gains
    gains = gains - gains.median(2, keepdim=True).values / 2
    gains = gains - gains.median(1, keepdim=True).values / 2
    chosen = (gains[:, rows, targets] - space.engine.saliency(extent(space.windows))[:, None] / 2).topk(4, 0).indices
    goals = one_to(space.sources[rows], targets, space.classes).repeat(len(chosen), 1)
    arms = space.engine.push(aimed(space.windows, chosen.flatten(), goals, _PATCH_RADIUS, SEALED), 15, 1)
    arms = space.engine.push(_promising(space, arms, 30, 2.0), 20, 2)
    arms = space.engine.focus(_promising(space, arms, 8, 1.0).with_radius(_FULL_RADIUS), 50, 6)
    return space.examiner.examine("source_patch", arms)


def source_input_aware(space: Workspace) -> list[Candidate]:
    rows, targets = _runners_up(space, 1)
    goals = one_to(space.sources[rows], targets, space.classes).repeat(min(max(60 // len(rows), 3), 8), 1)
    arms = space.engine.start(FAMILIES["input_aware"], goals)
    arms = space.engine.push(arms, 28, batch_for(arms, 120))
    for count, batch in ((30, 2), (10, 3)):
        arms = space.engine.push(_promising(space, arms, count, 2.0), 35, batch)
    arms = _promising(space, arms, 10, 1.0)
    return space.examiner.examine(
        "source_input_aware", Arms.join(space.engine.push(arms[:_LEADERS], 35, 4), arms[_LEADERS:])
    )


def _runners_up(space: Workspace, count: int) -> tuple[Tensor, Tensor]:
    gaps = space.examiner.class_gaps[space.sources].scatter(1, space.sources[:, None], torch.inf)
    nearest = gaps.topk(min(count, space.classes - 1), largest=False).indices
    return torch.arange(len(gaps), device=gaps.device).repeat_interleave(nearest.shape[1]), nearest.flatten()


def _promising(space: Workspace, arms: Arms, count: int, strangeness: float) -> Arms:
    """A close call between classes that look unalike deserves more of the budget."""
    return arms.best(count, strangeness * space.examiner.class_distances[arms.sources, arms.targets])
