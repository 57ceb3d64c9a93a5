"""The forward-only search, for a model with no usable gradient: small patches by hill climbing, and plain waves."""

from dataclasses import replace

import torch
from torch import Tensor

from auditor.evaluation import Candidate
from auditor.search.batch import Batch, all_to
from auditor.search.optimiser import Optimiser
from auditor.search.windows import sealed_windows, window_masks
from auditor.search.workspace import ImageWorkspace
from auditor.triggers import SPARED

_SIDE, _PER_SIDE = 4 / 32, 11
FINALISTS = 5
_SATURATED = 3.0
_MUTANTS, _MOVES, _FLIPS = 4, 0.15, 0.05


def compact_patch(space: ImageWorkspace) -> list[Candidate]:
    optimiser = space.optimiser
    masks = window_masks(*optimiser.shape[1:], _SIDE, _PER_SIDE)
    windows = Batch.join(*(_painted(optimiser, masks, plain) for plain in (True, True, True, True, False, False)))
    batch = _best_for_each_target(space, windows, 3, starts=4)
    for count, rounds in ((24, 40), (FINALISTS, 150)):
        batch = _climb(optimiser, batch[:count] if count > FINALISTS else batch.best(count), rounds)
    return space.finalists(batch)


def _painted(optimiser: Optimiser, masks: Tensor, plain: bool) -> Batch:
    batch = sealed_windows(optimiser, masks)
    colour = batch.parameters["colour"]
    colour.copy_(_SATURATED * (colour[..., :1, :1] if plain else colour).sign())
    return batch


def _best_for_each_target(space: ImageWorkspace, batch: Batch, images: int, starts: int) -> Batch:
    gains, chosen = space.optimiser.gains(batch, images).topk(starts, 0)
    order = gains.flatten().argsort(descending=True)[:64]
    return replace(batch[chosen.flatten()[order]], goals=all_to(order % space.classes, space.classes))


def _climb(optimiser: Optimiser, batch: Batch, rounds: int) -> Batch:
    """Each round keeps the best of a candidate and a few mutants, all tried on the same fresh images."""
    count, family = len(batch), _MUTANTS + 1
    victims = (batch.goals[:, optimiser.labels] != SPARED).cpu() + 1e-9
    for _ in range(rounds):
        images = optimiser.images[torch.multinomial(victims, 4, True, generator=optimiser.random)].repeat(
            family, 1, 1, 1, 1
        )
        rivals = Batch.join(batch, *(_mutated(optimiser, batch) for _ in range(_MUTANTS)))
        leads = optimiser.task.margin(optimiser.try_on(rivals, images), rivals.targets[:, None].expand(-1, 4)).mean(1)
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
