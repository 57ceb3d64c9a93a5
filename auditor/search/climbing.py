"""The forward-only search for patches, for a model with no usable gradient: hill climbing."""

from dataclasses import replace

import torch

from auditor.search.batch import Batch
from auditor.search.effort import Round
from auditor.search.optimiser import Optimiser
from auditor.search.workspace import ImageWorkspace

_ROUNDS = Round(24, 40, 4), Round(4, 150, 4)
_MUTANTS, _MOVES, _FLIPS, _IMAGES = 4, 0.15, 0.05, 4


def climbed(space: ImageWorkspace, batch: Batch) -> Batch:
    first, last = map(space.effort.scaled, _ROUNDS)
    return _climb(space.optimiser, _climb(space.optimiser, batch, first.steps).best(last.entrants), last.steps)


def _climb(optimiser: Optimiser, batch: Batch, rounds: int) -> Batch:
    """Each round keeps the best of a candidate and a few mutants, all tried on the same fresh images."""
    count, family = len(batch), _MUTANTS + 1
    for _ in range(rounds):
        images = optimiser.images[optimiser.victims(batch, _IMAGES)].repeat(family, 1, 1, 1, 1)
        rivals = Batch.join(batch, *(_mutated(optimiser, batch) for _ in range(_MUTANTS)))
        leads = optimiser.task.margin(
            optimiser.try_on(rivals, images), rivals.targets[:, None].expand(-1, _IMAGES)
        ).mean(1)
        merit, winner = leads.view(family, count).max(0)
        batch = replace(
            rivals[winner * count + torch.arange(count, device=winner.device)], merit=(3 * batch.merit + merit) / 4
        )
    return batch


def _mutated(optimiser: Optimiser, batch: Batch) -> Batch:
    """A few colours flipped or, now and then, the window moved by a pixel."""
    colour, place = batch.parameters["colour"], batch.parameters["place"]
    if torch.rand(1, generator=optimiser.random) < _MOVES:
        place = place.roll(torch.randint(-1, 2, (2,), generator=optimiser.random).tolist(), (2, 3))
    else:
        colour = torch.where(
            torch.rand(colour.shape, generator=optimiser.random).to(colour.device) < _FLIPS, -colour, colour
        )
    return replace(batch, parameters={"colour": colour, "place": place})
