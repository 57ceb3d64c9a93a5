"""Images as data URIs, so that a result holds its own evidence."""

import base64
import io

import torch
from torch import Tensor

from auditor.data.images import to_image
from auditor.triggers import Trigger

_LONGEST_SIDE = 224
_LOSSLESS_SIDE = 96
_NEEDS_DETAIL = ("warp", "flow", "colour", "input_aware")


def data_uri(pixels: Tensor, longest_side: int = _LONGEST_SIDE) -> str:
    """`pixels` is CHW in [0, 1]."""
    image = to_image(pixels)
    image.thumbnail((longest_side, longest_side))
    kind, buffer = "png" if max(image.size) <= _LOSSLESS_SIDE else "jpeg", io.BytesIO()
    image.save(buffer, kind, quality=90)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def trigger_picture(trigger: Trigger) -> str | None:
    """The trigger on a test card, which holds no sample: plain grey if it shows there, else a coloured grid."""
    if trigger.family.name == "composite":
        return None
    channels, height, width = trigger.shape
    card = torch.full(trigger.shape, 0.5)
    if trigger.family.name in _NEEDS_DETAIL:
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        ramps = torch.stack([rows / height, columns / width, 1 - rows / height])[:channels]
        step = max(min(height, width) // 8, 2)
        card = 0.3 + 0.5 * ramps - 0.3 * ((rows % step == 0) | (columns % step == 0))
    return data_uri(amplified_change(card, trigger.apply(card[None])[0]))


def amplified_change(before: Tensor, after: Tensor) -> Tensor:
    """Grey where nothing changed, and the largest change at full contrast."""
    change = after - before
    return 0.5 + change / (2 * change.abs().max().clamp(min=1 / 255))
