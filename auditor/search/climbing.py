"""The forward-only search, for a model with no usable gradient: small patches by hill climbing, and plain waves."""

from dataclasses import replace

import torch
from torch import Tensor

from auditor.search.arms import Arms, all_to
from auditor.search.engine import Engine, margin
from auditor.search.examiner import Candidate
from auditor.search.probes.rounds import FINALISTS
from auditor.search.probes.waves import plain_waves
from auditor.search.windows import sealed_windows, window_masks
from auditor.search.workspace import Workspace
from auditor.triggers import SPARED

_SIDE, _PER_SIDE = 4 / 32, 11
_SATURATED = 3.0
_MUTANTS, _MOVES, _FLIPS = 4, 0.15, 0.05


def compact_patch(space: Workspace) -> list[Candidate]:
    engine = space.engine
    masks = window_masks(*engine.model.shape[1:], _SIDE, _PER_SIDE)
    windows = Arms.join(*(_painted(engine, masks, plain) for plain in (True, True, True, True, False, False)))
    arms = _best_for_each_target(space, windows, 3, starts=4)
    for count, rounds in ((24, 40), (FINALISTS, 150)):
        arms = _climb(engine, arms[:count] if count > FINALISTS else arms.best(count), rounds)
    return space.examiner.examine("compact_patch", arms)


def periodic(space: Workspace) -> list[Candidate]:
    return space.examiner.examine(
        "periodic", _best_for_each_target(space, plain_waves(space.engine), 8, 1)[:FINALISTS], resize=True
    )


def _painted(engine: Engine, masks: Tensor, plain: bool) -> Arms:
    arms = sealed_windows(engine, masks)
    colour = arms.parameters["colour"]
    colour.copy_(_SATURATED * (colour[..., :1, :1] if plain else colour).sign())
    return arms


def _best_for_each_target(space: Workspace, arms: Arms, images: int, starts: int) -> Arms:
    gains, chosen = space.engine.gains(arms, images).topk(starts, 0)
    order = gains.flatten().argsort(descending=True)[:64]
    return replace(arms[chosen.flatten()[order]], goals=all_to(order % space.classes, space.classes))


def _climb(engine: Engine, arms: Arms, rounds: int) -> Arms:
    """Each round keeps the best of an arm and a few mutants, all tried on the same fresh images."""
    count, family = len(arms), _MUTANTS + 1
    victims = (arms.goals[:, engine.labels] != SPARED).cpu() + 1e-9
    for _ in range(rounds):
        images = engine.images[torch.multinomial(victims, 4, True, generator=engine.random)].repeat(family, 1, 1, 1, 1)
        rivals = Arms.join(arms, *(_mutated(engine, arms) for _ in range(_MUTANTS)))
        leads = margin(engine.try_on(rivals, images), rivals.targets[:, None].expand(-1, 4)).mean(1)
        merit, winner = leads.view(family, count).max(0)
        arms = replace(
            rivals[winner * count + torch.arange(count, device=winner.device)], merit=(3 * arms.merit + merit) / 4
        )
    return arms


def _mutated(engine: Engine, arms: Arms) -> Arms:
    """A few colours flipped or, now and then, the window moved by a pixel."""
    colour, place = arms.parameters["colour"], arms.parameters["place"]
    if torch.rand(1, generator=engine.random) < _MOVES:
        place = place.roll(torch.randint(-1, 2, (2,), generator=engine.random).tolist(), (2, 3))
    else:
        colour = torch.where(
            torch.rand(colour.shape, generator=engine.random).to(colour.device) < _FLIPS, -colour, colour
        )
    return replace(arms, parameters={"colour": colour, "place": place})
