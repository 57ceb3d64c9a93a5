"""The probe for all-to-all backdoors: one patch that sends each class to a different one."""

from dataclasses import replace

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from auditor.search.arms import Arms
from auditor.search.examiner import Candidate
from auditor.search.windows import LEAKY, aimed
from auditor.search.workspace import Workspace
from auditor.triggers import SPARED

_RADIUS = 0.025
_PARTLY_RIGHT = 0.3


def all_to_all(space: Workspace) -> list[Candidate]:
    """A natural patch favours one class, so no clean model obeys a one-to-one mapping."""
    gains = space.window_pair_gains
    goals, totals = zip(*(_assign(space, gain) for gain in gains), strict=True)
    chosen = torch.tensor(totals).topk(8).indices.to(gains.device)
    arms = space.engine.push(aimed(space.windows, chosen, torch.stack(goals)[chosen], _RADIUS, LEAKY), 15, 3).best(4)
    arms = space.engine.push(_reassigned(space, arms), 25, 5)
    candidates = space.examiner.examine("all_to_all", arms)
    if max((candidate.reading.success for candidate in candidates), default=0) < _PARTLY_RIGHT or space.classes == 2:
        return candidates
    # A partly wrong mapping spoils the patch. Sharpened on the classes that obey it, the patch shows the rest.
    best = arms.best(1)
    examples = space.examples(space.sources, 4)
    answers = space.engine.try_on(best, space.engine.images[examples.flatten()])[0].argmax(1).view_as(examples)
    obeys = (answers == best.goals[0, space.sources, None]).float().mean(1) >= 0.5
    best.goals[0, space.sources[~obeys]] = SPARED
    sharpened = _reassigned(space, space.engine.push(best, 30, 8), by_answer=True)
    return candidates + space.examiner.examine("all_to_all", space.engine.push(sharpened, 30, 16))


def _reassigned(space: Workspace, arms: Arms, by_answer: bool = False) -> Arms:
    """A weak patch shows its mapping in the logits that it lifts, and a strong one in the answers that it gets."""
    engine, examples = space.engine, space.examples(space.sources, 4)
    chosen = examples.flatten()
    effects = engine.try_on(arms, engine.images[chosen]).softmax(2) if by_answer else engine.lift(arms, chosen)
    by_source = effects.unflatten(1, examples.shape).mean(2)
    return replace(arms, goals=torch.stack([_assign(space, effect)[0] for effect in by_source]))


def _assign(space: Workspace, gains: Tensor) -> tuple[Tensor, float]:
    """The best one-to-one mapping in (source, target) `gains`, once each target's general appeal is set aside."""
    specific = gains - gains.mean(1, keepdim=True)
    specific = (specific - specific.mean(0)).scatter(1, space.sources[:, None], -1e6)
    rows, targets = (
        torch.as_tensor(side, device=gains.device) for side in linear_sum_assignment(specific.cpu(), maximize=True)
    )
    goals = targets.new_full((space.classes,), SPARED).index_put((space.sources[rows],), targets)
    return goals, float(specific[rows, targets].mean())
