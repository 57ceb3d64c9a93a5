"""The probe for periodic signals. Far from its own frequency a wave has no gradient, so plain waves are tried first."""

from dataclasses import replace

import torch

from auditor.evaluation import Candidate
from auditor.search.batch import Batch, all_to
from auditor.search.optimiser import Optimiser
from auditor.search.probes.rounds import every_target, smallest
from auditor.search.workspace import ImageWorkspace
from auditor.triggers import FAMILIES

_MOST_CYCLES = 16
_AMPLITUDE = 0.08
_PHASES = ((2.0, 0.0), (0.0, 2.0), (-2.0, 0.0), (0.0, -2.0))
_CONCENTRATION = 3.0  # a start's own frequency gets about 95% of the amplitude


def plain_waves(optimiser: Optimiser) -> Batch:
    """Grey waves along the rows, the columns and both diagonals, with no goal."""
    _, height, width = optimiser.shape
    cycles = range(1, min(_MOST_CYCLES, height // 2, width // 2) + 1)
    waves = [
        (row, column, phase) for n in cycles for row, column in ((0, n), (n, 0), (n, n), (-n, n)) for phase in _PHASES
    ]
    batch = optimiser.start(FAMILIES["periodic"], optimiser.labels.new_zeros(len(waves), optimiser.task.classes))
    frequency, phases = batch.parameters["frequency"], batch.parameters["phase"]
    for candidate, (row, column, phase) in enumerate(waves):
        frequency[candidate, 0, row, column] = _CONCENTRATION + torch.tensor(frequency[0].numel()).log()
        phases[candidate, :, row, column] = torch.tensor(phase)
    return batch.with_radius(_AMPLITUDE)


def periodic(space: ImageWorkspace) -> list[Candidate]:
    waves = plain_waves(space.optimiser)
    gains, best = space.optimiser.gains(waves, 5)[:, space.targets].max(0)
    ranked = gains.argsort(descending=True)[:6]
    started = replace(waves[best[ranked]], goals=all_to(space.targets[ranked], space.classes))
    if space.seen.model.network.no_gradient:
        return space.finalists(started, resize=True)
    return smallest(space, "periodic", Batch.join(started, every_target(space, "periodic")), 30)
