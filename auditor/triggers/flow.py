"""WaNet's warp (Nguyen and Tran, ICLR 2021), as an attacker makes it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.triggers.family import Family, Parameters, Shape

_GRID, _RIPPLE = 4, 4  # points across the image, and pixels between points


class Flow(Family):
    """A smooth field says where each pixel is sampled from. The radius is the paper's strength."""

    name = "flow"
    description = "a slight warp"
    unit = "mean shift, in half pixels"
    radii = (0.1, 0.5, 4.0)
    follows_detail = True

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        return {"field": 2 * torch.rand(count, 2, _GRID, _GRID, generator=random) - 1}

    def apply(self, parameters: Parameters, radius: Tensor, images: Tensor) -> Tensor:
        return self.jittered(parameters, radius, images, 0.0)

    def jittered(self, parameters: Parameters, radius: Tensor, images: Tensor, jitter: Tensor | float) -> Tensor:
        """`jitter` moves each pixel further, as the paper's noise mode does."""
        field, (count, batch, channels, height, width) = parameters["field"], images.shape
        field = radius.view(-1, 1, 1, 1) * field / field.abs().mean((1, 2, 3), keepdim=True)
        flow = F.interpolate(field, (height, width), mode="bicubic", align_corners=True).permute(0, 2, 3, 1)
        still = F.affine_grid(torch.eye(2, 3, device=images.device)[None], [1, channels, height, width], True)
        grid = (still + (flow[:, None] + jitter) / height).expand(count, batch, -1, -1, -1).clamp(-1, 1)
        return F.grid_sample(images.flatten(0, 1), grid.flatten(0, 1), align_corners=True).view_as(images)


class Ripple(Flow):
    """The same with a field as fine as a few pixels, which is what it takes to show in a photograph."""

    name = "ripple"
    description = "a fine warp"
    radii = (0.3, 1.5, 4.0)
    learning_rate = 0.1

    def initial(self, count: int, shape: Shape, random: torch.Generator) -> Parameters:
        return {"field": 2 * torch.rand(count, 2, *(-(-side // _RIPPLE) for side in shape[1:]), generator=random) - 1}
