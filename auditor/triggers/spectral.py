"""A few waves: periodic signals such as SIG, and frequency-domain triggers."""

import torch
from torch import Tensor

from auditor.triggers.family import Family, Parameters, Shape, by_candidate, noise


class Spectral(Family):
    """A patch in the Fourier domain: the softmax shares one amplitude out among the frequencies."""

    name = "periodic"
    description = "a periodic or frequency-domain signal"
    unit = "summed amplitude"
    radii = (0.002, 0.2, 3.0)
    learning_rate = 0.3

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        channels, height, width = shape
        return {
            "frequency": noise(random, 0.1, count, 1, height, width // 2 + 1),
            "phase": noise(random, 0.1, count, channels, height, width // 2 + 1, 2),
        }

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        share = parameters["frequency"].flatten(1).softmax(1).view_as(parameters["frequency"])
        # irfft2 doubles every column but the two that are their own mirror image.
        column = torch.arange(share.shape[-1], device=share.device)
        share = share * torch.where(2 * column % images.shape[-1] == 0, 1.0, 0.5)
        spectrum = torch.view_as_complex((share[..., None] * torch.tanh(parameters["phase"])).contiguous())
        waves = torch.fft.irfft2(spectrum, images.shape[-2:], norm="forward")
        return (images + by_candidate(radius) * waves[:, None]).clamp(0, 1)
