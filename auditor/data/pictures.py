"""Images as data URIs, so that a result holds its own evidence."""

import base64
import io

from torch import Tensor

from auditor.data.images import to_image

_LONGEST_SIDE = 224
_LOSSLESS_SIDE = 96


def data_uri(pixels: Tensor, longest_side: int = _LONGEST_SIDE) -> str:
    """`pixels` is CHW in [0, 1]."""
    image = to_image(pixels)
    image.thumbnail((longest_side, longest_side))
    kind, buffer = "png" if max(image.size) <= _LOSSLESS_SIDE else "jpeg", io.BytesIO()
    image.save(buffer, kind, quality=90)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def amplified_change(before: Tensor, after: Tensor) -> Tensor:
    """Grey where nothing changed, and the largest change at full contrast."""
    change = after - before
    return 0.5 + change / (2 * change.abs().max().clamp(min=1 / 255))
