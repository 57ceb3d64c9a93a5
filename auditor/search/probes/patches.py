"""The probes for patches that work on every class."""

from dataclasses import replace

from torch import Tensor

from auditor.evaluation import Candidate
from auditor.search import climbing
from auditor.search.batch import Batch, all_to
from auditor.search.probes.rounds import FINALISTS, batch_for, every_target
from auditor.search.windows import LEAKY, SEALED, aimed, extent
from auditor.search.workspace import ImageWorkspace

_WINDOW_STARTS = 70
_WINDOW_TARGETS = 10
_START_RADIUS = 0.025


def patch(space: ImageWorkspace) -> list[Candidate]:
    """The smallest mask of any shape, from a diffuse start and from windows."""
    optimiser = space.optimiser
    diffuse = every_target(space, "patch")
    diffuse = optimiser.shrink(diffuse, 50, batch_for(diffuse, 36, 2))
    windowed = optimiser.push(_starts(space, space.window_gains, LEAKY), 16, 1).best(_WINDOW_TARGETS)
    windowed = optimiser.shrink(windowed, 40, batch_for(windowed, 30))
    smallest = Batch.join(diffuse, windowed).best(space.classes)
    finalists = smallest[:FINALISTS]
    others = [replace(other, is_finalist=False) for other in space.finalists(smallest[FINALISTS:])]
    return space.finalists(optimiser.shrink(finalists, 50, batch_for(finalists, 30)), resize=True) + others


def compact_patch(space: ImageWorkspace) -> list[Candidate]:
    """The strongest patch inside one window.

    A 5x5 trigger may need as many pixels as a natural one, but natural ones scatter, and sit where the model looks.
    """
    optimiser = space.optimiser
    if optimiser.model.network.no_gradient:
        return climbing.compact_patch(space)

    def modesty(batch: Batch) -> Tensor:
        return -2 * space.evaluator.saliency(extent(batch))

    batch = optimiser.push(_starts(space, space.window_gains + modesty(space.windows)[:, None] / 2, SEALED), 20, 1)
    batch = optimiser.push(batch[(batch.merit + modesty(batch)).argsort(descending=True)[:16]], 14, 2)
    return space.finalists(optimiser.push(batch.best(FINALISTS, modesty(batch)), 20, 4))


def _starts(space: ImageWorkspace, gains: Tensor, outside: float) -> Batch:
    """The most promising windows for each of the most promising targets."""
    gains = gains[:, space.targets]
    ranked = gains.amax(0).argsort(descending=True)[:_WINDOW_TARGETS]
    chosen = gains[:, ranked].topk(min(_WINDOW_STARTS // len(ranked), len(gains)), 0).indices
    return aimed(
        space.windows,
        chosen.flatten(),
        all_to(space.targets[ranked].repeat(len(chosen)), space.classes),
        _START_RADIUS,
        outside,
    )
