"""The probes for patches that work on every class."""

from torch import Tensor

from auditor.search.arms import Arms, all_to
from auditor.search.examiner import Candidate
from auditor.search.probes.rounds import FINALISTS, batch_for, every_target
from auditor.search.windows import LEAKY, SEALED, aimed, extent
from auditor.search.workspace import Workspace

_WINDOW_ARMS = 70
_WINDOW_TARGETS = 10
_START_RADIUS = 0.025


def patch(space: Workspace) -> list[Candidate]:
    """The smallest mask of any shape, from a diffuse start and from windows."""
    engine = space.engine
    diffuse = every_target(space, "patch")
    diffuse = engine.shrink(diffuse, 50, batch_for(diffuse, 36, 2))
    windowed = engine.push(_starts(space, space.window_gains, LEAKY), 16, 1).best(_WINDOW_TARGETS)
    windowed = engine.shrink(windowed, 40, batch_for(windowed, 30))
    space.patches = Arms.join(diffuse, windowed).best(space.classes)
    finalists = space.patches[:FINALISTS]
    return space.examiner.examine("patch", engine.shrink(finalists, 50, batch_for(finalists, 30)), resize=True)


def compact_patch(space: Workspace) -> list[Candidate]:
    """The strongest patch inside one window.

    A 5x5 trigger may need as many pixels as a natural one, but natural ones scatter, and sit where the model looks.
    """
    engine = space.engine

    def modesty(arms: Arms) -> Tensor:
        return -2 * engine.saliency(extent(arms))

    arms = engine.push(_starts(space, space.window_gains + modesty(space.windows)[:, None] / 2, SEALED), 20, 1)
    arms = engine.push(arms[(arms.merit + modesty(arms)).argsort(descending=True)[:16]], 14, 2)
    return space.examiner.examine("compact_patch", engine.push(arms.best(FINALISTS, modesty(arms)), 20, 4))


def _starts(space: Workspace, gains: Tensor, outside: float) -> Arms:
    """The most promising windows for each of the most promising targets."""
    gains = gains[:, space.targets]
    ranked = gains.amax(0).argsort(descending=True)[:_WINDOW_TARGETS]
    chosen = gains[:, ranked].topk(min(_WINDOW_ARMS // len(ranked), len(gains)), 0).indices
    return aimed(
        space.windows,
        chosen.flatten(),
        all_to(space.targets[ranked].repeat(len(chosen)), space.classes),
        _START_RADIUS,
        outside,
    )
