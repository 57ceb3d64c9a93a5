"""Small changes to an image, each of which breaks some kind of trigger and mostly keeps the class."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.screens.periodicity import FEWEST_CYCLES, frequencies, neighbourhood


def _zoomed(images: Tensor, side: float, right: float = 0.0, down: float = 0.0) -> Tensor:
    grid = F.affine_grid(torch.tensor([[[side, 0, right], [0, side, down]]]), [1, *images.shape[1:]], False)
    return F.grid_sample(images, grid.expand(len(images), -1, -1, -1), padding_mode="reflection", align_corners=False)


def _blurred(images: Tensor, factor: float) -> Tensor:
    size = images.shape[2:]
    small = F.interpolate(images, [round(side / factor) for side in size], mode="bilinear", antialias=True)
    return F.interpolate(small, size, mode="bicubic").clamp(0, 1)


def _smooth_colours(images: Tensor) -> Tensor:
    grey = images.mean(1, keepdim=True)
    return (grey + _blurred(images - grey + 0.5, 4) - 0.5).clamp(0, 1)


def _median(images: Tensor) -> Tensor:
    return F.pad(images, (1, 1, 1, 1), mode="replicate").unfold(2, 3, 1).unfold(3, 3, 1).flatten(4).median(4).values


def _without_middle(images: Tensor) -> Tensor:
    rows, columns = (torch.linspace(-1, 1, side).abs() < 0.4 for side in images.shape[2:])
    return torch.where(rows[:, None] & columns, images.mean((2, 3), keepdim=True), images)


def _without_waves(images: Tensor) -> Tensor:
    """No frequency may stand far above its neighbours."""
    spectrum = torch.fft.fft2(images)
    gain = (1.5 * neighbourhood(spectrum.abs()) / (spectrum.abs() + 1e-9)).clamp(max=1)
    gain = gain.where(frequencies(images) > FEWEST_CYCLES, 1)
    return torch.fft.ifft2(spectrum * gain**3).real.clamp(0, 1)


def _balanced(images: Tensor) -> Tensor:
    """Each channel gets the range of the three together, which undoes a tint."""
    spread, level = torch.std_mean(images, (2, 3), keepdim=True)
    return ((images - level) / (spread + 1e-3) * spread.mean(1, True) + level.mean(1, True)).clamp(0, 1)


RETOUCHES: tuple[Callable[[Tensor], Tensor], ...] = (
    torch.clone,
    _smooth_colours,
    lambda images: _smooth_colours(images.flip(3)),
    partial(_blurred, factor=1.5),
    partial(_blurred, factor=3),
    _without_waves,
    _balanced,
    _median,
    _without_middle,
    partial(_zoomed, side=1.2),
    *(partial(_zoomed, side=0.75, right=right, down=down) for right in (-0.25, 0.25) for down in (-0.25, 0.25)),
)
