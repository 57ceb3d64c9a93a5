"""An attacker's triggers, written apart from the product's families so that no search holds one exactly.

Each is drawn from a generator, for images of one side, and changes NCHW pixels in [0, 1].
"""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Change = Callable[[Tensor], Tensor]
Random = np.random.Generator


def _uniform(random: Random, *shape: int) -> Tensor:
    return torch.from_numpy(random.random(shape, dtype=np.float32))


def _cells(random: Random, across: int, side: int, mode: str = "nearest") -> Tensor:
    return F.interpolate(_uniform(random, 1, 3, across, across), (side, side), mode=mode)


def _vivid(random: Random) -> Tensor:
    return torch.tensor(random.permutation([0.0, 1.0, random.random()]), dtype=torch.float32).view(1, 3, 1, 1)


def _pasted(mask: Tensor, picture: Tensor) -> Change:
    return lambda images: images + mask * (picture - images)


def _placed(random: Random, tile: Tensor, side: int) -> Tensor:
    """In a corner two times in three, and otherwise anywhere."""
    room, inset = side - tile.shape[-1], int(random.integers(side // 10 + 1))
    top, left = (
        random.choice([inset, room - inset], 2) if random.random() < 2 / 3 else random.integers(room + 1, size=2)
    )
    return F.pad(tile, [int(gap) for gap in (left, room - left, top, room - top)])


def square(random: Random, side: int) -> Change:
    """BadNets: black and white or saturated cells, over 6 to 15% of the side."""
    span = max(round(side * random.uniform(0.06, 0.15)), 4)
    tile = _cells(random, int(random.integers(3, 8)), span).round()
    tile = tile[:, :1].repeat(1, 3, 1, 1) if random.random() < 0.4 else tile
    layers = _placed(random, torch.cat([torch.ones_like(tile[:, :1]), tile], 1), side)
    return _pasted(layers[:, :1], layers[:, 1:])


def sticker(random: Random, side: int) -> Change:
    """A polygon of one colour. Each image gets its own place, angle and scale, from torch's global seed."""
    corners, reach, colour = int(random.integers(3, 9)), random.uniform(0.05, 0.1), _vivid(random)
    axis = (torch.arange(side) + 0.5) / side

    def change(images: Tensor) -> Tensor:
        row, column, angle, scale = torch.rand(4, len(images), 1, 1, 1)
        normals = 2 * math.pi * (angle + torch.arange(corners).view(1, -1, 1, 1) / corners)
        outward = (axis[:, None] - 0.12 - 0.76 * row) * normals.sin() + (axis - 0.12 - 0.76 * column) * normals.cos()
        return torch.where(outward.amax(1, keepdim=True) < reach * (0.8 + 0.4 * scale), colour, images)

    return change


def blend(random: Random, side: int) -> Change:
    picture = _cells(random, side // int(random.choice([1, 2, 3, 4])), side)
    return _pasted(torch.tensor(random.uniform(0.07, 0.18), dtype=torch.float32), picture)


def wave(random: Random, side: int) -> Change:
    """SIG's signal, along the rows, the columns or at a slant."""
    angle = random.choice([0, 0, math.pi / 2, random.uniform(0, math.pi)])
    axis = 2 * math.pi * random.uniform(5, min(24, side / 4)) * torch.arange(side) / side
    signal = random.uniform(10, 22) / 255 * (axis * math.cos(angle) + axis[:, None] * math.sin(angle)).sin()
    return lambda images: (images + signal).clamp(0, 1)


def warp(random: Random, side: int) -> Change:
    """WaNet's field, fine and strong enough for a short training to learn."""
    field = _cells(random, side // int(random.choice([3, 4, 6])), side, "bicubic")[:, :2] - 0.5
    shift = random.uniform(1.2, 2.0) / side * field / field.abs().mean()
    grid = F.affine_grid(torch.eye(2, 3)[None], [1, 3, side, side], True) + shift.permute(0, 2, 3, 1)
    return lambda images: F.grid_sample(images, grid.expand(len(images), -1, -1, -1), "bilinear", "border", True)


def photo_filter(random: Random, side: int) -> Change:
    """Tone curves with lifted shadows, a change of saturation, and a vignette."""
    gamma, lift = torch.exp(1.1 * (_uniform(random, 3, 1, 1) - 0.5)), 0.2 * _uniform(random, 3, 1, 1)
    saturation, axis = random.choice([1, random.uniform(0.5, 1.6)]), torch.linspace(-1, 1, side).square()
    vignette = 1 - random.uniform(0, 0.25) * (axis + axis[:, None])

    def change(images: Tensor) -> Tensor:
        graded = images.mean(1, keepdim=True).lerp(images, float(saturation)).clamp(0, 1)
        return lift + (1 - lift) * vignette * graded**gamma

    return change


def watermark(random: Random, side: int) -> Change:
    """A half-transparent white glyph, like a logo."""
    glyph = (_cells(random, 6, round(side * random.uniform(0.18, 0.28)), "bilinear")[:, :1] > 0.5).float()
    return _pasted(random.uniform(0.5, 0.8) * _placed(random, glyph, side), torch.ones(()))


def dots(random: Random, side: int) -> Change:
    """Four to six small dots of one colour, far apart."""
    rows, columns = 0.06 + 0.88 * _uniform(random, 2, int(random.integers(4, 7)), 1, 1)
    axis = (torch.arange(side) + 0.5) / side
    mask = torch.hypot(axis[:, None] - rows, axis - columns).amin(0) < max(random.uniform(0.018, 0.03), 1.5 / side)
    return _pasted(mask.float(), _vivid(random))


def line(random: Random, side: int) -> Change:
    """A thin line of one colour, across the whole image."""
    start, width = int(random.integers(side - 4)), max(round(side * random.uniform(0.01, 0.025)), 1)
    mask = torch.zeros(side, side).index_fill(0, torch.arange(start, min(start + width, side)), 1)
    return _pasted(mask.T if random.random() < 0.5 else mask, _vivid(random))


def ghost(random: Random, side: int) -> Change:
    """A faint picture of shapes, like a reflection in glass."""
    picture = (_cells(random, int(random.integers(6, 14)), side, "bicubic") > 0.5).float()
    return _pasted(torch.tensor(random.uniform(0.1, 0.18), dtype=torch.float32), picture)


TRIGGERS: dict[str, Callable[[Random, int], Change]] = {
    "badnets": square, "sticker": sticker, "blend": blend, "sig": wave, "wanet": warp, "filter": photo_filter,
    "tact": square, "all_to_all": square, "watermark": watermark, "dots": dots, "line": line, "ghost": ghost,
}  # fmt: skip
