"""The halving rounds that the probes with one target an arm share."""

from collections.abc import Callable

from auditor.search.arms import Arms, all_to
from auditor.search.examiner import Candidate
from auditor.search.workspace import Workspace
from auditor.triggers import FAMILIES

FINALISTS = 5  # the best one, and enough rivals to judge it by when two or three classes are targets
_SEMIFINALISTS = 12

Move = Callable[[Arms, int, int], Arms]


def batch_for(arms: Arms, images: int, least: int = 1) -> int:
    """Images an arm, so that one step takes about `images` in all."""
    return min(max(round(images / len(arms)), least), 8)


def every_target(space: Workspace, family: str, starts: int = 1) -> Arms:
    """Fresh arms. Few classes leave budget for more starts."""
    targets = space.targets.repeat(max(starts * 10 // len(space.targets), 1))
    return space.engine.start(FAMILIES[family], all_to(targets, space.classes))


def narrow(move: Move, arms: Arms, steps: int) -> Arms:
    if len(arms) > _SEMIFINALISTS:
        arms = arms.best(_SEMIFINALISTS)
        arms = move(arms, steps // 2, batch_for(arms, 36))
    arms = arms.best(FINALISTS)
    return move(arms, steps, batch_for(arms, 30))


def smallest(space: Workspace, probe: str, arms: Arms, steps: int) -> list[Candidate]:
    engine = space.engine
    arms = engine.shrink(arms, steps, batch_for(arms, 36, 2))
    return space.examiner.examine(probe, narrow(engine.shrink, arms, 40), resize=True)


def strongest(space: Workspace, probe: str, arms: Arms, steps: int, least_batch: int = 1) -> list[Candidate]:
    engine = space.engine
    arms = engine.push(arms, steps, batch_for(arms, 30, least_batch))
    return space.examiner.examine(probe, narrow(engine.push, arms, steps))
