"""Photo filters, with the controls of a photo editor."""

import torch
from torch import Tensor

from auditor.triggers.family import Family, Parameters, Shape, by_candidate, noise, unit_rms


class Grade(Family):
    """`tones` moves each channel's shadows, midtones and highlights. `look` is saturation, hue and vignette."""

    name = "filter"
    description = "a photo filter"
    unit = "RMS change"
    radii = (0.01, 0.11, 0.3)
    follows_detail = True
    learning_rate = 0.1

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        tones = noise(random, 0.3, count, 3, shape[0]) + noise(random, 0.2, count, 3, 1)
        tones[:, 0].abs_()  # a filter fades the blacks, far more often than it crushes them
        return {"tones": tones, "look": noise(random, 0.3, count, 3)}

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        shadows, midtones, highlights = parameters["tones"].transpose(0, 1)[:, :, None, :, None, None]
        saturation, hue, vignette = map(by_candidate, parameters["look"].T.contiguous())
        rows, columns = (torch.linspace(-1, 1, side, device=images.device).square() for side in images.shape[-2:])
        dark, chroma = 1 - images, images - images.mean(2, keepdim=True)
        change = dark * (shadows * dark + 2 * midtones * images) + images * highlights * images
        change = change + 2 * saturation * chroma + hue * (chroma.roll(1, 2) - chroma.roll(-1, 2))
        change = change + vignette / 2 * images * (rows[:, None] + columns)
        return (images + by_candidate(radius) * unit_rms(change.flatten(0, 1)).view_as(images)).clamp(0, 1)
