"""The probe for composite triggers: splice every two classes and look for a third that wins. It needs no gradient."""

from dataclasses import replace

import torch
from torch import Tensor

from auditor.evaluation import Candidate
from auditor.search.batch import Batch, one_to
from auditor.search.workspace import ImageWorkspace
from auditor.triggers import FAMILIES
from auditor.triggers.splice import DONORS

_SPLICES = 900  # the first round's budget. Many classes may take four times as much
_AT_ONCE = 64


def composite(space: ImageWorkspace) -> list[Candidate]:
    sources = space.sources
    # Sides 2 and 3 are sides 0 and 1 with the two classes swapped.
    plans = torch.cartesian_prod(sources, sources, torch.arange(2, device=sources.device))
    plans = plans[plans[:, 0] != plans[:, 1]]
    budget = round(_SPLICES * space.effort.share)
    plans = plans[torch.randperm(len(plans), generator=space.optimiser.random)[: 4 * budget]]
    first = torch.cat([_try(space, part, min(max(budget // len(plans), 1), 4)).merit for part in plans.split(_AT_ONCE)])
    batch = _try(space, plans[first.argsort(descending=True)[: space.effort.many(_AT_ONCE)]], space.effort.few(8))
    return space.finalists(batch.best(space.effort.many(4)))


def _try(space: ImageWorkspace, plans: Tensor, count: int) -> Batch:
    optimiser = space.optimiser
    source, donor, side = plans.T
    batch = optimiser.start(FAMILIES["composite"], len(plans))
    batch = replace(batch, parameters={"side": side.float(), "donors": optimiser.images[space.examples(donor, DONORS)]})
    logits = optimiser.try_on(batch, optimiser.images[space.examples(source, count)])
    third = logits.mean(1).scatter(1, plans[:, :2], -torch.inf).argmax(1)
    lead = optimiser.task.margin(logits, third[:, None].expand(-1, count)).mean(1)
    return replace(batch, goals=one_to(source, third, space.task.classes), merit=lead)
