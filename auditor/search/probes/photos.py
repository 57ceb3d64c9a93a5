"""The probes for large images, where one pass costs fifty times more and there may be a thousand classes.

A planted detector answers to anything roughly like its trigger, and one forward pass shows that for every class at
once. So each probe sweeps rough triggers with no target, and spends gradients only on the few pairs that stand out.
The work does not depend on the class count, and a target needs no clean image.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.search.arms import Arms, all_to
from auditor.search.engine import Engine
from auditor.search.examiner import Candidate
from auditor.search.probes.waves import plain_waves
from auditor.search.windows import LEAKY, aimed, sealed_windows, window_masks
from auditor.search.workspace import Workspace
from auditor.triggers import FAMILIES

_WINDOW_SIDE, _PER_SIDE = 1 / 7, 7
_CELLS = (224, 112, 56, 28, 14, 1)  # across the image: from noise in every pixel to one plain colour
_BLEND_SWEEP, _BLEND_RADIUS = 0.06, 0.02
_SWEPT = 24
_RECHECKED, _STARTS, _FAVOURED, _FINALISTS = 16, 8, 2, 4


def compact_patch(space: Workspace) -> list[Candidate]:
    return space.examiner.examine("photo_patch", _patches(space))


def patch(space: Workspace) -> list[Candidate]:
    """Neural Cleanse's smallest masks, for the targets whose compact patches do best."""
    best = _patches(space)
    starts = aimed(best, torch.arange(len(best), device=best.goals.device), best.goals, _WINDOW_SIDE**2, LEAKY)
    space.patches = space.engine.shrink(starts, 24, 2)
    return space.examiner.examine("patch", space.patches, resize=True)


def blend(space: Workspace) -> list[Candidate]:
    engine = space.engine
    noise = _aimless(engine, "additive", 8 * len(_CELLS[:-1]))
    signals = [_cells(engine, 8, cells) for cells in _CELLS[:-1]]
    waves = plain_waves(engine)[::4]
    grey = torch.full((len(waves), 1, *engine.model.shape), 0.5, device=waves.radius.device)
    signal = torch.cat([*signals, waves.apply(grey)[:, 0] - 0.5])
    swept = replace(noise[torch.zeros(len(signal), dtype=torch.int64)], parameters={"signal": 0.3 * signal})
    arms = _shortlist(space, swept.with_radius(_BLEND_SWEEP)).with_radius(_BLEND_RADIUS)
    return space.examiner.examine("photo_blend", _refined(engine, arms))


def _whole_image(family: str, space: Workspace) -> list[Candidate]:
    arms = _shortlist(space, _aimless(space.engine, family, _SWEPT))
    return space.examiner.examine(f"photo_{family}", _refined(space.engine, arms[-_STARTS // 2 - _FAVOURED :], 6))


def warp(space: Workspace) -> list[Candidate]:
    return _whole_image("warp", space)


def colour(space: Workspace) -> list[Candidate]:
    return _whole_image("colour", space)


def input_aware(space: Workspace) -> list[Candidate]:
    return _whole_image("input_aware", space)


def _patches(space: Workspace) -> Arms:
    """Both patch probes start from these."""
    if space.windows_found is None:
        engine = space.engine
        masks = window_masks(*engine.model.shape[1:], _WINDOW_SIDE, _PER_SIDE)
        swept = []
        for cells in _CELLS:
            arms = sealed_windows(engine, masks)
            arms.parameters["colour"].copy_(1.5 * _cells(engine, len(arms), cells).sign())
            swept.append(_loudest(space, arms, 1, _RECHECKED // 2))
        space.windows_found = _refined(engine, _shortlist(space, Arms.join(*swept)))
    return space.windows_found


def _aimless(engine: Engine, family: str, count: int) -> Arms:
    return engine.start(FAMILIES[family], engine.labels.new_zeros(count, engine.model.classes))


def _cells(engine: Engine, count: int, across: int) -> Tensor:
    """Random colours, half of them grey."""
    channels, *size = engine.model.shape
    values = torch.randn(count, channels, across, across, generator=engine.random)
    values[::2] = values[::2, :1].clone()
    return F.interpolate(values, size).to(engine.labels.device)


def _lifts(engine: Engine, arms: Arms, images: int) -> Tensor:
    """(arms, classes): how far each arm lifts each class above the average one."""
    chosen = torch.randint(len(engine.images), (len(arms), images), generator=engine.random).to(engine.labels.device)
    change = (engine.try_on(arms, engine.images[chosen]) - engine.logits[chosen]).mean(1)
    return change - change.mean(1, keepdim=True)


def _loudest(space: Workspace, arms: Arms, images: int, count: int) -> Arms:
    if len(arms) <= count:
        return arms
    return arms[_lifts(space.engine, arms, images).amax(1).topk(count).indices]


def _shortlist(space: Workspace, swept: Arms) -> Arms:
    """The best start for each of the likeliest targets, the likeliest last.

    Training a backdoor in also lifts its target a little on clean images, so those classes get a start too.
    """
    engine = space.engine
    arms = _loudest(space, swept, 1, _RECHECKED)
    lifts, starts = _lifts(engine, arms, 3).max(0)
    others = engine.logits.scatter(1, engine.labels[:, None], torch.nan).nanmedian(0).values.nan_to_num(-torch.inf)
    count = min(_STARTS, space.classes)
    ranked = [*others.topk(_FAVOURED).indices.tolist(), *lifts.topk(count).indices.tolist()]
    targets = torch.tensor(list(dict.fromkeys(ranked))[::-1], device=starts.device)
    return replace(arms[starts[targets]], goals=all_to(targets, space.classes))


def _refined(engine: Engine, arms: Arms, steps: int = 10) -> Arms:
    return engine.push(engine.push(arms, steps, 1).best(_FINALISTS), 2 * steps, 2)
