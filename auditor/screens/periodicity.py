"""Whether an image holds a plain wave. A network may pass a faint one on with no other trace."""

import torch
import torch.nn.functional as F
from torch import Tensor

FEWEST_CYCLES = 3  # slower changes are the picture itself
_LARGEST_SIDE, _FLOOR = 96, 0.02


def frequencies(images: Tensor) -> Tensor:
    """(height, width): the cycles across an image of each term of its Fourier transform."""
    down, across = (torch.fft.fftfreq(side, 1 / side) for side in images.shape[-2:])
    return torch.hypot(down[:, None], across)


def neighbourhood(spectra: Tensor) -> Tensor:
    """The mean of the 5x5 frequencies around each."""
    return F.avg_pool2d(F.pad(spectra, (2, 2, 2, 2), mode="circular"), 5, 1)


def periodicity(images: Tensor) -> Tensor:
    """(images, 1): the log of how far any frequency stands above its neighbours."""
    height, width = (min(side, _LARGEST_SIDE) for side in images.shape[2:])
    grey = F.adaptive_avg_pool2d(images.mean(1, True), (height, width))
    cycles, (down, across) = frequencies(grey), map(torch.hann_window, grey.shape[2:])
    spectra = torch.fft.fft2((grey - grey.mean((2, 3), keepdim=True)) * down[:, None] * across).abs()
    levels = (spectra * cycles + _FLOOR * height).log()  # in a photograph, strength falls as 1/f
    return ((levels - neighbourhood(levels)) * (cycles > FEWEST_CYCLES)).amax((2, 3))
