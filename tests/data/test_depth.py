"""Images of more than 8 bits give the pixels of their 8-bit copies."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from auditor.data.images import decode
from auditor.data.sources import open_samples
from tests.data.pictures import PIXELS, pixels_of, write

COLOUR = np.concatenate([PIXELS[:3], PIXELS[:1] // 40])  # the last is dark, and must stay so
GREY = COLOUR[..., 0]
DEPTHS = [
    ("float32", 1),
    ("float32", 255),
    ("float64", 1),
    ("uint16", 255),
    ("uint16", 1023),
    ("uint16", 4095),
    ("uint16", 65535),
    ("int32", 4095),
    ("int32", 2**31 - 1),
    ("uint32", 2**24 - 1),
    ("uint32", 2**32 - 1),
]


def deepened(pixels, dtype, white):
    values = pixels / 255 * white
    return (values if "float" in dtype else values.round()).astype(dtype)


def sixteen_bit_png(values):
    """Pillow cannot write one in colour."""
    height, width = values.shape[:2]
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, 2 if values.ndim == 3 else 0, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)),
        b"IEND",
    )
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(("dtype", "white"), DEPTHS)
def test_tiffs_and_arrays(pixels, dtype, white):
    values = deepened(pixels, dtype, white)
    ways = [{}, {"compression": "zlib"}, {"byteorder": ">"}, {}]
    for n, image in enumerate(values):
        tifffile.imwrite(f"{n}.tif", image, photometric="rgb" if image.ndim == 3 else "minisblack", **ways[n])
    for source in (".", sorted(Path().iterdir()), values, list(values)):
        assert np.array_equal(pixels_of(open_samples(source)), pixels)


@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("white", [4095, 65535])
def test_pngs(pixels, white):
    for n, image in enumerate(deepened(pixels, "uint16", white)):
        write(f"{n}.png", sixteen_bit_png(image))
    assert np.array_equal(pixels_of(open_samples(".")), pixels)


def test_colour_saved_plane_by_plane():
    for n, image in enumerate(deepened(COLOUR, "uint16", 4095)):
        tifffile.imwrite(f"{n}.tif", image.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    assert np.array_equal(pixels_of(open_samples(".")), COLOUR)


def test_types_may_be_mixed_in_one_set():
    kinds = [("uint8", 255), ("float32", 1), ("uint16", 4095), ("uint16", 4095)]
    images = [Image.fromarray(deepened(pixels, *kind)) for pixels, kind in zip(GREY, kinds, strict=True)]
    assert np.array_equal(pixels_of(open_samples(images)), GREY)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([-0.02, 0.2, 1.1], [0, 51, 255]), ([np.nan, 0.2, np.inf], [0, 51, 255]), ([-1000, 0, 3000], [0, 64, 255])],
)
def test_overshoot_gaps_and_signed_values(values, expected):
    Image.fromarray(np.float32([values])).save("a.tif")
    assert list(decode(lambda: Path("a.tif").open("rb")).tobytes()) == expected  # noqa: SIM115 - decode closes it


@given(peak=st.floats(1, 1e12))
def test_no_range_comes_out_black(peak):
    assert pixels_of(open_samples(GREY / 255 * peak)).max() >= 15
