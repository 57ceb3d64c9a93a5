"""Probes for source-specific triggers, such as TaCT and SSDT.

Trying every pair would cost the square of the class count. But teaching that triggered images of one class belong
to another also lifts that target on the source's clean images, so each source's runners-up come first.
"""

from dataclasses import replace

import torch
from torch import Tensor

from auditor.evaluation import Candidate
from auditor.search.batch import Batch, one_to
from auditor.search.effort import Round
from auditor.search.excitement import excitement
from auditor.search.optimiser import SELECTIVE, STRONG
from auditor.search.windows import SEALED, by_source, extent, opened, stamps, thawed, windows
from auditor.search.workspace import ImageWorkspace
from auditor.triggers import FAMILIES

_EARLY_RADIUS, _FULL_RADIUS = 0.014, 0.02  # small while pairs compete, so that natural triggers do not crowd the field
_STAMPS = 30
_AMPLE = 0.55  # of a full search
_LATER_WINDOW, _LATER_RUNNER_UP = 0.25, 0.3


def source_patch(space: ImageWorkspace) -> list[Candidate]:
    found, first = space.shared(windows), Round(130, 18, 1)
    if space.effort.share > _AMPLE and space.seen.model.layers:
        # Such a trigger moves no output on most images, but its detector fires on all of them.
        found += windows(space, excitement(space.optimiser))
    else:  # a short search has few windows, and the rough stamps have been paid for
        found += by_source(space, thawed(space.shared(stamps).loudest(space.effort.many(_STAMPS))))
    # A window's effect on every target, and on every source, says nothing about one pair.
    gains = found.pair_gains - found.pair_gains.median(2, keepdim=True).values / 2
    gains = gains - gains.median(1, keepdim=True).values / 2
    gains = gains - space.evaluator.saliency(extent(found.starts.batch))[:, None, None] / 2
    ranks = gains.argsort(0, descending=True).argsort(0)
    promise = gains - _LATER_WINDOW * ranks - _LATER_RUNNER_UP * _places(space)
    chosen, rows, targets = torch.unravel_index(
        promise.flatten().topk(min(space.effort.many(first.entrants), int(promise.isfinite().sum()))).indices,
        promise.shape,
    )
    batch = replace(found.starts.batch[chosen], goals=one_to(space.sources[rows], targets, space.task.classes))
    batch = space.narrow(
        STRONG,
        opened(batch, _EARLY_RADIUS, SEALED),
        first,
        Round(30, 20, 2),
        bonus=lambda b: 2 * _strangeness(space, b),
    )
    batch = batch.best(space.effort.many(6), _strangeness(space, batch)).with_radius(_FULL_RADIUS)
    return space.finalists(space.narrow(SELECTIVE, batch, Round(6, 44, 6)), space.shared(stamps))


def source_input_aware(space: ImageWorkspace) -> list[Candidate]:
    rounds = Round(60, 28, 1), Round(24, 35, 2), Round(8, 35, 3), Round(4, 35, 4)
    count, targets = space.effort.many(rounds[0].entrants), _places(space).argmin(1)
    gaps = space.class_gaps[space.sources, targets]
    rows = gaps.argsort()[torch.arange(count) % len(gaps)]
    goals = one_to(space.sources[rows], targets[rows], space.task.classes)
    batch = replace(space.optimiser.start(FAMILIES["input_aware"], count), goals=goals)
    return space.finalists(space.narrow(STRONG, batch, *rounds, bonus=lambda b: 2 * _strangeness(space, b)))


def _places(space: ImageWorkspace) -> Tensor:
    """(position in `sources`, target): 0 for a source's runner-up, 1 for the next, and so on."""
    own = space.sources[:, None]
    places = space.class_gaps[space.sources].scatter(1, own, torch.inf).argsort(1).argsort(1)
    return places.float().scatter(1, own, torch.inf)


def _strangeness(space: ImageWorkspace, batch: Batch) -> Tensor:
    """A close call between classes that look unalike deserves more of the budget."""
    return space.evaluator.geometry.distances[batch.sources, batch.targets]
