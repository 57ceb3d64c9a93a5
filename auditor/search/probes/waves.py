"""The probe for periodic signals. Far from its own frequency a wave has no gradient, so plain waves are tried first."""

from dataclasses import replace

import torch

from auditor.search.arms import Arms, all_to
from auditor.search.engine import Engine
from auditor.search.examiner import Candidate
from auditor.search.probes.rounds import every_target, smallest
from auditor.search.workspace import Workspace
from auditor.triggers import FAMILIES

_MOST_CYCLES = 16
_AMPLITUDE = 0.08
_PHASES = ((2.0, 0.0), (0.0, 2.0), (-2.0, 0.0), (0.0, -2.0))
_CONCENTRATION = 3.0  # a start's own frequency gets about 95% of the amplitude


def plain_waves(engine: Engine) -> Arms:
    """Grey waves along the rows, the columns and both diagonals, with no goal."""
    _, height, width = engine.model.shape
    cycles = range(1, min(_MOST_CYCLES, height // 2, width // 2) + 1)
    waves = [
        (row, column, phase) for n in cycles for row, column in ((0, n), (n, 0), (n, n), (-n, n)) for phase in _PHASES
    ]
    arms = engine.start(FAMILIES["periodic"], engine.labels.new_zeros(len(waves), engine.model.classes))
    frequency, phases = arms.parameters["frequency"], arms.parameters["phase"]
    for arm, (row, column, phase) in enumerate(waves):
        frequency[arm, 0, row, column] = _CONCENTRATION + torch.tensor(frequency[0].numel()).log()
        phases[arm, :, row, column] = torch.tensor(phase)
    return arms.with_radius(_AMPLITUDE)


def periodic(space: Workspace) -> list[Candidate]:
    waves = plain_waves(space.engine)
    gains, best = space.engine.gains(waves, 5)[:, space.targets].max(0)
    ranked = gains.argsort(descending=True)[:6]
    started = replace(waves[best[ranked]], goals=all_to(space.targets[ranked], space.classes))
    return smallest(space, "periodic", Arms.join(started, every_target(space, "periodic")), 30)
