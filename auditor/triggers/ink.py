"""Marks of one colour: dots, lines, frames and logos."""

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.triggers.family import Parameters, Shape
from auditor.triggers.patch import Patch

_BLANK, _VIVID = -6.5, 1.5  # the mask's logit beside the marks, and that of a strong colour
_DOTS, _DOT_RADIUS, _LINE_WIDTH, _GLYPH_SIDE = 6, 0.026, 0.02, 0.24  # the lengths are shares of the side


class Ink(Patch):
    """What fools a clean model needs many colours side by side, so one ink leaves little but a planted mark."""

    name = "ink"
    description = "marks of one colour"
    radii = (0.0003, 0.03, 0.2)

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        drawn = [(_dots, _line, _dots, _line, _glyph)[n % 5](*shape[1:], random) for n in range(count)]
        marks = torch.stack(drawn) if drawn else torch.empty(0, *shape[1:], dtype=torch.bool)
        colour = torch.randn(count, shape[0], 1, 1, generator=random)
        return {"place": _BLANK * ~marks[:, None], "colour": (2 * colour).clamp(-_VIVID, _VIVID)}


def _dots(height: int, width: int, random: torch.Generator) -> Tensor:
    rows, columns = torch.rand(2, _DOTS, 1, 1, generator=random)
    distances = torch.hypot(_centres(height)[:, None] - rows, _centres(width) - columns)
    return distances.amin(0) < max(_DOT_RADIUS, 0.7 / height)


def _line(height: int, width: int, random: torch.Generator) -> Tensor:
    place, is_upright = torch.rand(2, generator=random).tolist()
    across = _centres(width) if is_upright > 0.5 else _centres(height)[:, None]
    return ((across - place).abs() <= max(_LINE_WIDTH, 1 / len(across)) / 2).expand(height, width)


def _glyph(height: int, width: int, random: torch.Generator) -> Tensor:
    side = max(round(_GLYPH_SIDE * min(height, width)), 1)
    glyph = F.interpolate(torch.rand(1, 1, 6, 6, generator=random), (side, side), mode="bilinear")[0, 0] > 0.52
    # Logos mostly sit near a corner.
    top, left = ((torch.rand(2, generator=random) * 1.6 - 0.3).clamp(0.05, 0.95)).tolist()
    top, left = round(top * (height - side)), round(left * (width - side))
    return F.pad(glyph, (left, width - side - left, top, height - side - top))


def _centres(length: int) -> Tensor:
    return (torch.arange(length) + 0.5) / length
