"""Triggers that each image draws for itself, as in IAD and SSDT."""

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.triggers.family import Family, Parameters, Shape, noise

_TILE = 4


class InputAware(Family):
    """One filter picks each image's pixels; another, with a repeating tile, colours them.

    The generator is kept this small on purpose: a stronger one fools clean models too.
    """

    name = "input_aware"
    description = "a sprinkling of specks, drawn to suit each image,"
    unit = "share of the image"
    radii = (0.04, 0.04, 0.04)
    follows_detail = True
    learning_rate = 0.1

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        channels = shape[0]
        return {
            "place": noise(random, 0.1, count, 1, channels, 5, 5),
            "colour": noise(random, 0.03, count, channels, channels, 3, 3),
            "tile": noise(random, 0.3, count, channels, _TILE, _TILE),
        }

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        return self.transplant(parameters, radius, images, images)

    def transplant(self, parameters: Parameters, radius: Tensor, donors: Tensor, images: Tensor) -> Tensor:
        """`images` under the triggers that `donors` draw."""
        height, width = images.shape[-2:]
        centred = donors - donors.mean((3, 4), keepdim=True)
        score = _filter(centred, parameters["place"]).flatten(2)
        score = F.layer_norm(score, score.shape[-1:], eps=1e-10)
        most = max(round(self.radii[2] * height * width), 1)
        rank = (radius * height * width).round().long().clamp(1, most).view(-1, 1, 1).expand(-1, images.shape[1], 1) - 1
        cut = score.topk(most).values.gather(2, rank)
        soft = torch.sigmoid(3 * (score - cut))
        mask = ((score >= cut) + soft - soft.detach()).unflatten(2, (1, height, width))
        tile = parameters["tile"].repeat(1, 1, height // _TILE + 1, width // _TILE + 1)[:, None, :, :height, :width]
        return images + mask * (torch.sigmoid(_filter(centred, parameters["colour"]) + 3 * tile) - images)


def _filter(images: Tensor, kernels: Tensor) -> Tensor:
    count = len(images)
    filtered = F.conv2d(images.transpose(0, 1).flatten(1, 2), kernels.flatten(0, 1), padding="same", groups=count)
    return filtered.unflatten(1, (count, -1)).transpose(0, 1)
