"""Changes that keep an image's class. Flips are left out: they turn one road sign or letter into another."""

import torch.nn.functional as F
from torch import Tensor

# Shifts for a 32 px image; they grow with the side.
VIEWS = ((0, 0), (-1, -2), (2, -1), (-2, 1), (1, 2))


def shifted(images: Tensor, down: int, right: int) -> Tensor:
    if not (down or right):
        return images
    step = max(min(images.shape[-2:]) // 64, 1)
    return F.pad(images, (right * step, -right * step, down * step, -down * step), mode="replicate")
