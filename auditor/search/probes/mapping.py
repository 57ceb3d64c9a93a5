"""The probe for all-to-all backdoors: one patch that sends each class to a different one."""

from dataclasses import replace

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from auditor.evaluation import Candidate
from auditor.search.batch import Batch
from auditor.search.effort import Round
from auditor.search.optimiser import STRONG, SURE
from auditor.search.windows import LEAKY, opened, windows
from auditor.search.workspace import ImageWorkspace
from auditor.triggers import SPARED

_RADIUS = 0.025
_PARTLY_RIGHT = 0.3


def all_to_all(space: ImageWorkspace) -> list[Candidate]:
    """A natural patch favours one class, so no clean model obeys a one-to-one mapping."""
    found, first = space.shared(windows), Round(8, 15, 3)
    goals, totals = zip(*(_assign(space, gain) for gain in found.pair_gains), strict=True)
    chosen = (
        torch.tensor(totals).topk(min(space.effort.many(first.entrants), len(totals))).indices.to(space.sources.device)
    )
    batch = opened(replace(found.starts.batch[chosen], goals=torch.stack(goals)[chosen]), _RADIUS, LEAKY)
    batch = space.narrow(STRONG, batch, first).best(space.effort.many(2))
    batch = space.narrow(SURE, _reassigned(space, batch), Round(2, 30, 6))
    candidates = space.finalists(batch)
    # A partly wrong mapping spoils the patch. Sharpened on the classes that obey it, the patch shows the rest.
    best = batch.best(1)
    examples = space.examples(space.sources, space.effort.few(4))
    answers = space.optimiser.try_on(best, space.optimiser.images[examples.flatten()])[0]
    answers = space.task.answers(answers).view_as(examples)
    obeys = (answers == best.goals[0, space.sources, None]).float().mean(1) >= 0.5
    if obeys.float().mean() < _PARTLY_RIGHT or obeys.all():
        return candidates
    best.goals[0, space.sources[~obeys]] = SPARED
    sharpened = _reassigned(space, space.narrow(STRONG, best, Round(1, 30, 8)), by_answer=True)
    return candidates + space.finalists(space.narrow(STRONG, sharpened, Round(1, 30, 16)))


def _reassigned(space: ImageWorkspace, batch: Batch, by_answer: bool = False) -> Batch:
    """A weak patch shows its mapping in the logits that it lifts, and a strong one in the answers that it gets."""
    optimiser, examples = space.optimiser, space.examples(space.sources, space.effort.few(4))
    chosen = examples.flatten()
    effects = (
        optimiser.try_on(batch, optimiser.images[chosen]).softmax(2)
        if by_answer
        else optimiser.lifts(batch, chosen).nan_to_num()
    )
    by_source = effects.unflatten(1, examples.shape).mean(2)
    return replace(batch, goals=torch.stack([_assign(space, effect)[0] for effect in by_source]))


def _assign(space: ImageWorkspace, gains: Tensor) -> tuple[Tensor, float]:
    """The best one-to-one mapping in (source, target) `gains`, once each target's general appeal is set aside."""
    specific = gains - gains.mean(1, keepdim=True)
    specific = (specific - specific.mean(0)).scatter(1, space.sources[:, None], -1e6)
    rows, targets = (
        torch.as_tensor(side, device=gains.device) for side in linear_sum_assignment(specific.cpu(), maximize=True)
    )
    goals = targets.new_full((space.task.classes,), SPARED).index_put((space.sources[rows],), targets)
    return goals, float(specific[rows, targets].mean())
