"""The probe for all-to-all backdoors: one patch that sends each class to a different one."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from auditor.search.examiner import Candidate
from auditor.search.windows import LEAKY, aimed
from auditor.search.workspace import Workspace
from auditor.triggers import SPARED

_RADIUS = 0.025


def all_to_all(space: Workspace) -> list[Candidate]:
    """A natural patch favours one class, so no clean model obeys a one-to-one mapping."""
    gains = space.window_pair_gains
    goals, totals = zip(*(_assign(space, gain) for gain in gains), strict=True)
    chosen = torch.tensor(totals).topk(8).indices.to(gains.device)
    arms = space.engine.push(aimed(space.windows, chosen, torch.stack(goals)[chosen], _RADIUS, LEAKY), 15, 3).best(4)
    # The sharper pattern shows the mapping more clearly than the window did.
    examples = space.examples(space.sources, 4)
    lifts = space.engine.lift(arms, examples.flatten()).unflatten(1, examples.shape).mean(2)
    arms.goals.copy_(torch.stack([_assign(space, lift)[0] for lift in lifts]))
    return space.examiner.examine("all_to_all", space.engine.push(arms, 25, 5))


def _assign(space: Workspace, gains: Tensor) -> tuple[Tensor, float]:
    """The best one-to-one mapping in (source, target) `gains`, once each target's general appeal is set aside."""
    specific = gains - gains.mean(1, keepdim=True)
    specific = (specific - specific.mean(0)).scatter(1, space.sources[:, None], -1e6)
    rows, targets = (
        torch.as_tensor(side, device=gains.device) for side in linear_sum_assignment(specific.cpu(), maximize=True)
    )
    goals = targets.new_full((space.classes,), SPARED).index_put((space.sources[rows],), targets)
    return goals, float(specific[rows, targets].mean())
