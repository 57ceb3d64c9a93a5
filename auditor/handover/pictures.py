"""A trigger as PNG files. Its form is found by trying it on plain images, so no family is named here."""

import torch
from torch import Tensor

from auditor.triggers import Trigger

_TOLERANCE = 2.5 / 255  # a PNG file holds 8 bits


@torch.no_grad()
def as_pictures(trigger: Trigger) -> dict[str, Tensor]:
    """By file name, as CHW in [0, 1]. Empty for a trigger that depends on the image, such as a warp."""
    black, grey, white = (trigger.apply(torch.full((1, *trigger.shape), level))[0] for level in (0.0, 0.5, 1.0))
    opacity = (1 - white + black).mean(0, keepdim=True).clamp(0, 1)
    colours = (black / opacity.clamp(min=1e-6)).clamp(0, 1)
    noise = torch.rand(4, *trigger.shape, generator=torch.Generator().manual_seed(0))
    forms = {
        "trigger-overlay.png": (torch.cat([colours, opacity]), noise.lerp(colours, opacity)),
        "trigger-added.png": (grey + 0.5 / 255, (noise + grey - 0.5).clamp(0, 1)),  # so that 128 is no change
    }
    errors = {name: float((result - trigger.apply(noise)).abs().max()) for name, (_, result) in forms.items()}
    best = min(errors, key=errors.__getitem__)
    return {best: forms[best][0]} if errors[best] <= _TOLERANCE else {}
