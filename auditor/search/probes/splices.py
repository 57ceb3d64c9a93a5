"""The probe for composite triggers: splice every two classes and look for a third that wins. It needs no gradient."""

from dataclasses import replace

import torch
from torch import Tensor

from auditor.search.arms import Arms, one_to
from auditor.search.engine import margin
from auditor.search.examiner import Candidate
from auditor.search.workspace import Workspace
from auditor.triggers import FAMILIES
from auditor.triggers.splice import DONORS

_SPLICES = 900  # the first round's budget, unless one image a pair already takes more
_AT_ONCE = 64


def composite(space: Workspace) -> list[Candidate]:
    sources = space.sources
    # Sides 2 and 3 are sides 0 and 1 with the two classes swapped.
    plans = torch.cartesian_prod(sources, sources, torch.arange(2, device=sources.device))
    plans = plans[plans[:, 0] != plans[:, 1]]
    first = torch.cat(
        [_try(space, part, min(max(_SPLICES // len(plans), 1), 4)).merit for part in plans.split(_AT_ONCE)]
    )
    arms = _try(space, plans[first.argsort(descending=True)[:_AT_ONCE]], 8)
    return space.examiner.examine("composite", arms.best(8))


def _try(space: Workspace, plans: Tensor, count: int) -> Arms:
    engine = space.engine
    source, donor, side = plans.T
    arms = engine.start(FAMILIES["composite"], one_to(source, donor, space.classes))
    arms = replace(arms, parameters={"side": side.float(), "donors": engine.images[space.examples(donor, DONORS)]})
    logits = engine.try_on(arms, engine.images[space.examples(source, count)])
    third = logits.mean(1).scatter(1, plans[:, :2], -torch.inf).argmax(1)
    lead = margin(logits, third[:, None].expand(-1, count)).mean(1)
    return replace(arms, goals=one_to(source, third, space.classes), merit=lead)
