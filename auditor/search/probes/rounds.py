"""The halving rounds that the probes with one target a candidate share."""

from collections.abc import Callable

from auditor.evaluation import Candidate
from auditor.search.batch import Batch, all_to
from auditor.search.workspace import ImageWorkspace
from auditor.triggers import FAMILIES

FINALISTS = 5  # the best one, and enough rivals to judge it by when two or three classes are targets
_SEMIFINALISTS = 12

Move = Callable[[Batch, int, int], Batch]


def batch_for(batch: Batch, images: int, least: int = 1) -> int:
    """Images a candidate, so that one step takes about `images` in all."""
    return min(max(round(images / len(batch)), least), 8)


def every_target(space: ImageWorkspace, family: str, starts: int = 1) -> Batch:
    """Fresh batch. Few classes leave budget for more starts."""
    targets = space.targets.repeat(max(starts * 10 // len(space.targets), 1))
    return space.optimiser.start(FAMILIES[family], all_to(targets, space.classes))


def narrow(move: Move, batch: Batch, steps: int) -> Batch:
    if len(batch) > _SEMIFINALISTS:
        batch = batch.best(_SEMIFINALISTS)
        batch = move(batch, steps // 2, batch_for(batch, 36))
    batch = batch.best(FINALISTS)
    return move(batch, steps, batch_for(batch, 30))


def smallest(space: ImageWorkspace, probe: str, batch: Batch, steps: int) -> list[Candidate]:
    optimiser = space.optimiser
    batch = optimiser.shrink(batch, steps, batch_for(batch, 36, 2))
    return space.finalists(narrow(optimiser.shrink, batch, 40), resize=True)


def strongest(space: ImageWorkspace, probe: str, batch: Batch, steps: int, least_batch: int = 1) -> list[Candidate]:
    optimiser = space.optimiser
    batch = optimiser.push(batch, steps, batch_for(batch, 30, least_batch))
    return space.finalists(narrow(optimiser.push, batch, steps))
