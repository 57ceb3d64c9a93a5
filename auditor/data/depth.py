"""From pixels of more than 8 bits to 8. A file does not say which value is white, so the whole set decides."""

from typing import NamedTuple

import numpy as np
from PIL import Image

# Sensors give an even number of bits, and 2**31 - 1 is the top of a signed integer.
_WHITES = (1, 15, 255, *(2**bits - 1 for bits in (*range(10, 31, 2), 31, 32)))
_OVERSHOOT = {1: 1.5, 255: 300}  # resampling in floats rings past white
_UNDERSHOOT = 0.1  # and below black, as a share of the highest value


class Extent(NamedTuple):
    """The lowest and highest value of one image or of many."""

    low: float
    high: float
    floating: bool

    @property
    def is_raw(self) -> bool:
        """Normalised pixels go well below zero."""
        return self.low >= -max(_UNDERSHOOT * self.high, 0.01)

    def joined(self, other: Extent) -> Extent:
        return Extent(min(self.low, other.low), max(self.high, other.high), self.floating)

    def black_and_white(self) -> tuple[float, float]:
        if not self.is_raw:  # signed values, as in a CT scan
            return self.low, max(self.high, self.low + 1, 0)
        fitting = (
            white for white in _WHITES if self.high <= (_OVERSHOOT.get(white, white) if self.floating else white)
        )
        return 0, next(fitting, self.high)


def extent_of(values: np.ndarray) -> Extent:
    if values.dtype == np.uint8:
        return Extent(0, 255, False)
    finite = np.isfinite(values)
    values = values if finite.all() else np.where(finite, values, 0)
    return Extent(float(values.min()), float(values.max()), values.dtype.kind == "f")


def eight_bit(values: np.ndarray, extent: Extent) -> Image.Image:
    """`values` is HW or HWC."""
    black, white = extent.black_and_white()
    with np.errstate(all="ignore"):
        levels = np.nan_to_num((values.astype(np.float64) - black) * (255 / (white - black)))
    pixels = levels.round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
