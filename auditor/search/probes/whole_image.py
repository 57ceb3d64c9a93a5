"""Probes for triggers that change the whole image, and work on every class."""

from collections.abc import Callable
from dataclasses import replace

from auditor.evaluation import Candidate
from auditor.search.batch import Batch
from auditor.search.effort import Round
from auditor.search.optimiser import SMALL, STRONG, Aim
from auditor.search.workspace import ImageWorkspace
from auditor.triggers import FAMILIES


def plain(
    family: str, aim: Aim, rough: int, *rounds: Round, louder: float = 1.0
) -> Callable[[ImageWorkspace], list[Candidate]]:
    """A probe that sweeps `rough` random triggers of one family, `louder` than it then searches them."""

    def find(space: ImageWorkspace) -> list[Candidate]:
        radius = FAMILIES[family].radii[1]

        def draw(count: int) -> Batch:
            return space.optimiser.start(FAMILIES[family], count).with_radius(louder * radius)

        swept = space.sweep(draw, rough)
        starts = replace(swept, batch=swept.batch.with_radius(radius))
        starts = space.scouted(starts, Round(rounds[0].entrants // 3, rounds[0].steps // 2, 2))
        return space.finalists(space.narrow(aim, space.aimed(starts, rounds[0].entrants), *rounds), swept)

    return find


texture = plain("texture", STRONG, 40, Round(16, 24, 2), Round(4, 24, 4), louder=1.6)
reflection = plain("reflection", STRONG, 40, Round(12, 24, 2), Round(3, 20, 4))
ink = plain("ink", STRONG, 400, Round(14, 16, 2), Round(3, 16, 4))
additive = plain("additive", SMALL, 24, Round(14, 40, 2), Round(3, 40, 5))
wave = plain("wave", STRONG, 700, Round(12, 10, 2), Round(3, 12, 4))
periodic = plain("periodic", SMALL, 16, Round(12, 36, 2), Round(3, 30, 4))
ripple = plain("ripple", STRONG, 24, Round(8, 12, 2), Round(3, 10, 4))
warp = plain("warp", STRONG, 24, Round(12, 20, 2), Round(3, 20, 5))
photo_filter = plain("filter", STRONG, 200, Round(16, 16, 2), Round(3, 20, 5))
colour = plain("colour", SMALL, 24, Round(12, 24, 2), Round(3, 30, 5))
input_aware = plain("input_aware", STRONG, 40, Round(20, 45, 2), Round(8, 22, 3), Round(3, 45, 5))
