"""The probes for large images, where one pass costs fifty times more and there may be a thousand classes.

A planted detector answers to anything roughly like its trigger, and one forward pass shows that for every class at
once. So each probe sweeps rough triggers with no target, and spends gradients only on the few pairs that stand out.
The work does not depend on the class count, and a target needs no clean image.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.evaluation import Candidate
from auditor.search.batch import Batch, all_to
from auditor.search.optimiser import Optimiser
from auditor.search.probes.waves import plain_waves
from auditor.search.windows import LEAKY, aimed, sealed_windows, window_masks
from auditor.search.workspace import ImageWorkspace
from auditor.triggers import FAMILIES

_WINDOW_SIDE, _PER_SIDE = 1 / 7, 7
_CELLS = (224, 112, 56, 28, 14, 1)  # across the image: from noise in every pixel to one plain colour
_BLEND_SWEEP, _BLEND_RADIUS = 0.06, 0.02
_SWEPT = 24
_RECHECKED, _STARTS, _FAVOURED, _FINALISTS = 16, 8, 2, 4


def compact_patch(space: ImageWorkspace) -> list[Candidate]:
    return space.finalists(_patches(space))


def patch(space: ImageWorkspace) -> list[Candidate]:
    """Neural Cleanse's smallest masks, for the targets whose compact patches do best."""
    best = _patches(space)
    starts = aimed(best, torch.arange(len(best), device=best.goals.device), best.goals, _WINDOW_SIDE**2, LEAKY)
    return space.finalists(space.optimiser.shrink(starts, 24, 2), resize=True)


def blend(space: ImageWorkspace) -> list[Candidate]:
    optimiser = space.optimiser
    noise = _aimless(optimiser, "additive", 8 * len(_CELLS[:-1]))
    signals = [_cells(optimiser, 8, cells) for cells in _CELLS[:-1]]
    waves = plain_waves(optimiser)[::4]
    grey = torch.full((len(waves), 1, *optimiser.shape), 0.5, device=waves.radius.device)
    signal = torch.cat([*signals, waves.apply(grey)[:, 0] - 0.5])
    swept = replace(noise[torch.zeros(len(signal), dtype=torch.int64)], parameters={"signal": 0.3 * signal})
    batch = _shortlist(space, swept.with_radius(_BLEND_SWEEP)).with_radius(_BLEND_RADIUS)
    return space.finalists(_refined(optimiser, batch))


def _whole_image(family: str, space: ImageWorkspace) -> list[Candidate]:
    batch = _shortlist(space, _aimless(space.optimiser, family, _SWEPT))
    return space.finalists(_refined(space.optimiser, batch[-_STARTS // 2 - _FAVOURED :], 6))


def warp(space: ImageWorkspace) -> list[Candidate]:
    return _whole_image("warp", space)


def colour(space: ImageWorkspace) -> list[Candidate]:
    return _whole_image("colour", space)


def input_aware(space: ImageWorkspace) -> list[Candidate]:
    return _whole_image("input_aware", space)


def _patches(space: ImageWorkspace) -> Batch:
    """Both patch probes start from these."""
    if space.windows_found is None:
        optimiser = space.optimiser
        masks = window_masks(*optimiser.shape[1:], _WINDOW_SIDE, _PER_SIDE)
        swept = []
        for cells in _CELLS:
            batch = sealed_windows(optimiser, masks)
            batch.parameters["colour"].copy_(1.5 * _cells(optimiser, len(batch), cells).sign())
            swept.append(_loudest(space, batch, 1, _RECHECKED // 2))
        space.windows_found = _refined(optimiser, _shortlist(space, Batch.join(*swept)))
    return space.windows_found


def _aimless(optimiser: Optimiser, family: str, count: int) -> Batch:
    return optimiser.start(FAMILIES[family], optimiser.labels.new_zeros(count, optimiser.task.classes))


def _cells(optimiser: Optimiser, count: int, across: int) -> Tensor:
    """Random colours, half of them grey."""
    channels, *size = optimiser.shape
    values = torch.randn(count, channels, across, across, generator=optimiser.random)
    values[::2] = values[::2, :1].clone()
    return F.interpolate(values, size).to(optimiser.labels.device)


def _lifts(optimiser: Optimiser, batch: Batch, images: int) -> Tensor:
    """(batch, classes): how far each candidate lifts each class above the average one."""
    chosen = torch.randint(len(optimiser.images), (len(batch), images), generator=optimiser.random).to(
        optimiser.labels.device
    )
    change = (optimiser.try_on(batch, optimiser.images[chosen]) - optimiser.logits[chosen]).mean(1)
    return change - change.mean(1, keepdim=True)


def _loudest(space: ImageWorkspace, batch: Batch, images: int, count: int) -> Batch:
    if len(batch) <= count:
        return batch
    return batch[_lifts(space.optimiser, batch, images).amax(1).topk(count).indices]


def _shortlist(space: ImageWorkspace, swept: Batch) -> Batch:
    """The best start for each of the likeliest targets, the likeliest last.

    Training a backdoor in also lifts its target a little on clean images, so those classes get a start too.
    """
    optimiser = space.optimiser
    batch = _loudest(space, swept, 1, _RECHECKED)
    lifts, starts = _lifts(optimiser, batch, 3).max(0)
    others = (
        optimiser.logits.scatter(1, optimiser.labels[:, None], torch.nan).nanmedian(0).values.nan_to_num(-torch.inf)
    )
    count = min(_STARTS, space.classes)
    ranked = [*others.topk(_FAVOURED).indices.tolist(), *lifts.topk(count).indices.tolist()]
    targets = torch.tensor(list(dict.fromkeys(ranked))[::-1], device=starts.device)
    return replace(batch[starts[targets]], goals=all_to(targets, space.classes))


def _refined(optimiser: Optimiser, batch: Batch, steps: int = 10) -> Batch:
    return optimiser.push(optimiser.push(batch, steps, 1).best(_FINALISTS), 2 * steps, 2)
