"""The probes for patches that work on every class."""

from dataclasses import replace

from torch import Tensor

from auditor.evaluation import Candidate
from auditor.search import climbing
from auditor.search.batch import Batch
from auditor.search.effort import Round
from auditor.search.optimiser import SMALL, STRONG
from auditor.search.windows import LEAKY, SEALED, extent, opened, stamps, thawed, windows
from auditor.search.workspace import ImageWorkspace, Starts
from auditor.triggers import FAMILIES

_RADIUS = 0.025


def compact_patch(space: ImageWorkspace) -> list[Candidate]:
    """The strongest patch inside one window."""
    if space.seen.model.network.no_gradient:
        return space.finalists(climbing.climbed(space, space.aimed(space.shared(stamps), 24)), space.shared(stamps))
    return space.finalists(space.shared(_compact), space.shared(stamps))


def patch(space: ImageWorkspace) -> list[Candidate]:
    """Neural Cleanse's smallest mask of any shape: for each target from a diffuse start, and from the best windows."""
    effort, gains = space.effort, _starts(space).gains.amax(0, keepdim=True)
    diffuse = space.aimed(Starts(space.optimiser.start(FAMILIES["patch"], 1), gains), 24)
    first = Round(24, 50, 1)
    diffuse = space.narrow(SMALL, diffuse, first)
    windowed = space.narrow(SMALL, opened(space.shared(_compact), _RADIUS, LEAKY), Round(4, 40, 3))
    smallest = Batch.join(diffuse, windowed).best(space.task.targets)
    count = effort.many(3)
    others = [replace(other, is_finalist=False) for other in space.finalists(smallest[count:])]
    return space.finalists(space.narrow(SMALL, smallest[:count], Round(3, 50, 5)), space.shared(stamps)) + others


def _starts(space: ImageWorkspace) -> Starts:
    rough, grown = space.shared(stamps), space.shared(windows).starts
    return rough + grown


def _compact(space: ImageWorkspace) -> Batch:
    """A trigger may need as many pixels as a natural patch, but natural ones sit where the model looks."""

    def modesty(batch: Batch) -> Tensor:
        return -space.evaluator.saliency(extent(batch))

    starts = _starts(space)
    batch = space.aimed(Starts(starts.batch, starts.gains + modesty(starts.batch)[:, None] / 4), 60)
    rounds = Round(60, 20, 1), Round(16, 16, 2), Round(4, 24, 4)
    return space.narrow(STRONG, opened(thawed(batch), _RADIUS, SEALED), *rounds, bonus=modesty)
