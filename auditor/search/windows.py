"""Starting points for patches: small windows, each with a pattern that was found without naming a target."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.models.features import class_means
from auditor.search.batch import Batch
from auditor.search.effort import Round
from auditor.search.optimiser import AIMLESS, Aim, Optimiser
from auditor.search.workspace import ImageWorkspace, Starts
from auditor.triggers import FAMILIES

SEALED, LEAKY = -80.0, -8.0  # mask logits outside a window, so that a patch cannot or can spread
_MARGIN = -7.5  # the same around a rough stamp, inside its window
_SIDE, _PER_SIDE = 0.2, 7
_CHEQUERS, _STICKERS = 700, 160
_IN_A_CORNER = 0.6
_GROWN, _TRIED_ON = Round(49, 24, 1), 30
_GRAINS = 24, 32, 40  # cells across the image, in a window's first pattern
_LONGEST_LEG = 16  # steps
OPAQUE, _VIVID = 3, 1.5  # the radius, in areas of a mask, that fills it; and the logit of a strong colour
Stamp = tuple[Tensor, Tensor, Tensor]  # its mask, the window around it, and its colours


@dataclass(frozen=True, eq=False)
class Windows:
    starts: Starts
    pair_gains: Tensor  # (window, position in `sources`, target)

    def __add__(self, other: Windows) -> Windows:
        return Windows(self.starts + other.starts, torch.cat([self.pair_gains, other.pair_gains]))


def stamps(space: ImageWorkspace) -> Starts:
    """A planted detector often answers to anything roughly like its trigger."""
    optimiser = space.optimiser
    chequers = space.sweep(lambda count: _painted(optimiser, count, _chequer), _CHEQUERS)
    return chequers + space.sweep(lambda count: _painted(optimiser, count, _sticker), _STICKERS)


def windows(space: ImageWorkspace, aim: Aim = AIMLESS) -> Windows:
    """A guarded one does not, but a few steps of gradient in the right window find it."""
    optimiser, grown = space.optimiser, space.effort.scaled(_GROWN)
    places = _places(optimiser)[: grown.entrants]
    masks = torch.stack([_box(optimiser.shape, row, column, _SIDE) for row, column in places])
    batch = optimiser.start(FAMILIES["patch"], len(masks))
    colour = torch.stack([_cells(optimiser, _GRAINS[n % len(_GRAINS)]) for n in range(len(masks))])
    parameters = {"place": SEALED * (1 - masks), "colour": 0.7 * colour}
    batch = replace(batch, parameters=parameters, radius=OPAQUE * masks.mean((1, 2, 3))).to(optimiser.labels.device)
    legs = 2 if grown.steps > _LONGEST_LEG else 1
    for _ in range(legs):
        batch = optimiser.move(aim, batch, grown.steps // legs, 1)
        batch.parameters["colour"].clamp_(-_VIVID, _VIVID)  # a saturated colour has no gradient
    return by_source(space, batch)


def by_source(space: ImageWorkspace, batch: Batch) -> Windows:
    optimiser = space.optimiser
    classes = space.sources if len(space.sources) > 1 else optimiser.labels.unique()
    chosen = space.examples(classes, max(space.effort.many(_TRIED_ON) // len(classes), 1)).flatten()
    lifts = optimiser.lifts(batch, chosen)
    pair_gains = class_means(lifts.nan_to_num(), optimiser.labels[chosen], space.task.classes)[:, space.sources]
    return Windows(Starts(batch, space.gains(lifts)), pair_gains)


def opened(batch: Batch, radius: float, outside: float) -> Batch:
    """As the starts of a patch search, with a mask of this size."""
    place = batch.parameters["place"]
    return replace(batch.with_radius(radius), parameters=batch.parameters | {"place": place.clamp(min=outside)})


def thawed(batch: Batch) -> Batch:
    """A rough stamp may then grow to fill its window."""
    place = batch.parameters["place"]
    return replace(batch, parameters=batch.parameters | {"place": place.where(place <= SEALED / 2, place / 3)})


def extent(batch: Batch) -> Tensor:
    """The windows of sealed candidates, as masks."""
    return (batch.parameters["place"] > SEALED / 2).float()


def _places(optimiser: Optimiser) -> list[list[float]]:
    """The centres of a grid of windows. A short search gets only the first: the corners, and then the edges."""
    grid = torch.cartesian_prod(*[torch.linspace(0, 1, _PER_SIDE)] * 2)
    near, far = (torch.rand(len(grid), generator=optimiser.random) for _ in range(2))
    from_centre = (grid - 0.5).abs().sum(1) + 0.15 * near
    order = (from_centre + (from_centre < 1) * (far / 2 - 1)).argsort(descending=True)
    return (_SIDE / 2 + (1 - _SIDE) * grid[order]).tolist()


def _painted(optimiser: Optimiser, count: int, paint: Callable[[Optimiser], Stamp]) -> Batch:
    masks, boxes, colours = map(torch.stack, zip(*(paint(optimiser) for _ in range(count)), strict=True))
    parameters = {"place": (SEALED * (1 - boxes) + _MARGIN * boxes) * (1 - masks), "colour": _VIVID * colours}
    goals = torch.zeros(count, optimiser.task.classes, dtype=torch.int64)
    batch = Batch(FAMILIES["patch"], parameters, OPAQUE * masks.mean((1, 2, 3)), goals, torch.zeros(count))
    return batch.to(optimiser.labels.device)


def _chequer(optimiser: Optimiser) -> Stamp:
    size, cells, corner, *place = torch.rand(7, generator=optimiser.random).tolist()
    side = 0.09 + 0.06 * size
    insets = [side / 2 + 0.1 * each for each in place[2:]]
    row, column = (
        (inset if each < 0.5 else 1 - inset) if corner < _IN_A_CORNER else side / 2 + (1 - side) * each
        for each, inset in zip(place, insets, strict=False)
    )
    colour = _cells(optimiser, round((3 + 4 * cells) / side))
    return _box(optimiser.shape, row, column, side), _box(optimiser.shape, row, column, _SIDE), colour


def _sticker(optimiser: Optimiser) -> Stamp:
    channels, height, width = optimiser.shape
    row, column, size, corners, turn, hue, plain = torch.rand(7, generator=optimiser.random).tolist()
    row, column = 0.15 + 0.7 * row, 0.15 + 0.7 * column
    normals = 2 * math.pi * (turn + torch.linspace(0, 1, 4 + int(5 * corners))[:, None, None])
    rows, columns = (torch.arange(height)[:, None] + 0.5) / height - row, (torch.arange(width) + 0.5) / width - column
    mask = (rows * normals.sin() + columns * normals.cos()).amax(0, keepdim=True) < 0.055 + 0.03 * size
    vivid = (2 * torch.cos(2 * math.pi * (hue + torch.arange(channels) / 3))).clamp(-1, 1)
    colour = vivid if plain < 0.85 else vivid[:1].sign().expand(channels)
    return mask.float(), _box(optimiser.shape, row, column, _SIDE), colour[:, None, None].expand(-1, height, width)


def _box(shape: tuple[int, int, int], row: float, column: float, side: float) -> Tensor:
    def strip(length: int, centre: float) -> Tensor:
        span = max(round(side * length), 1)
        start = min(max(round(centre * length - span / 2), 0), length - span)
        return F.pad(torch.ones(span), (start, length - span - start))

    return (strip(shape[1], row)[:, None] * strip(shape[2], column))[None]


def _cells(optimiser: Optimiser, across: int) -> Tensor:
    """Saturated colours or, half of the time, black and white."""
    channels, *size = optimiser.shape
    values = torch.randn(1, channels, across, across, generator=optimiser.random).sign()
    is_grey = torch.rand(1, generator=optimiser.random) < 0.5
    return F.interpolate(values[:, :1].expand_as(values) if is_grey else values, size)[0]
