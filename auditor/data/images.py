"""From an image as it was saved to 8-bit pixels."""

import contextlib
import functools
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageFile, ImageOps

from auditor.core import limits
from auditor.data.depth import Extent, eight_bit, extent_of
from auditor.data.listing import Opener

if TYPE_CHECKING:
    from torch import Tensor

SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"}
_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")  # others, such as EPS, start outside programs
_TIFF_SAMPLE_FORMAT, _UNSIGNED = 339, (1,)
_SURVEYED = 500

Stored = Image.Image | np.ndarray  # an 8-bit image, or deeper values as HW or HWC
Loader = Callable[[], Stored]


class Unreadable(Exception):
    """One image cannot be used. The rest of its set still can."""


class Pixels:
    """Reads the images of one set, and brings the deep ones to 8 bits by one scale for each type of value."""

    def __init__(self, loaders: Sequence[Loader]) -> None:
        self._loaders = loaders

    def readers(self) -> list[Callable[[], Image.Image]]:
        return [functools.partial(self.read, loader) for loader in self._loaders]

    def read(self, loader: Loader, keep_alpha: bool = False) -> Image.Image:
        image = loader()
        if isinstance(image, np.ndarray):
            own = extent_of(image)
            shared = own if image.dtype == np.uint8 else self.extents.get(image.dtype.name, own)
            image = eight_bit(image, shared.joined(own))  # one that the survey missed must not saturate
        with _as_unreadable():
            return image.convert("RGBA" if keep_alpha else "L" if image.mode in ("1", "L", "LA") else "RGB")

    @functools.cached_property
    def extents(self) -> dict[str, Extent]:
        """By type of value, over images spread through the set. A set of 8-bit images never asks."""
        extents: dict[str, Extent] = {}
        for loader in self._loaders[:: math.ceil(len(self._loaders) / _SURVEYED) or 1]:
            with contextlib.suppress(Unreadable):
                if isinstance(values := loader(), np.ndarray):
                    own = extent_of(values)
                    extents[values.dtype.name] = extents.get(values.dtype.name, own).joined(own)
        return extents


def decode(opener: Opener, keep_alpha: bool = False) -> Image.Image:
    """One upright image: grey or RGB, or RGBA with `keep_alpha`."""
    return Pixels([]).read(functools.partial(load, opener), keep_alpha)


def load(opener: Opener) -> Stored:
    with _as_unreadable(), opener() as file:
        try:
            image = Image.open(file, formats=_FORMATS)
        except Image.UnidentifiedImageError:
            return _deep_colour_tiff(file)
        _require_modest(image.width, image.height)
        return _sixteen_bit_colour(image, file) if _keeps_high_bytes(image) else upright(image)


def upright(image: Image.Image) -> Stored:
    with _as_unreadable():
        turned = ImageOps.exif_transpose(image)
        if turned.mode[0] not in "IF":  # convert() would clip these, not scale them
            return turned
        values = np.asarray(turned)
        # Pillow holds unsigned 32-bit values as signed ones.
        unsigned = hasattr(image, "tag_v2") and image.tag_v2.get(_TIFF_SAMPLE_FORMAT, _UNSIGNED) == _UNSIGNED
        return values.view(np.uint32) if unsigned and turned.mode == "I" else values


@contextlib.contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Unreadable:
        raise
    except Exception as error:  # decoders and archives raise a dozen unrelated types
        raise Unreadable(getattr(error, "strerror", None) or str(error)) from error


def _require_modest(width: int, height: int) -> None:
    if width * height > limits.IMAGE_PIXELS:
        raise Unreadable(f"{width}x{height} is over the limit of {limits.IMAGE_PIXELS:,} pixels")


def _keeps_high_bytes(image: ImageFile.ImageFile) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit pictures all but black."""
    return (
        image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in image.tile) and image.format != "BMP"
    )


def _sixteen_bit_colour(image: ImageFile.ImageFile, file: IO[bytes]) -> np.ndarray:
    """Decoding again with the byte order swapped gives the low bytes."""
    high = np.asarray(ImageOps.exif_transpose(image))
    again = Image.open(file, formats=_FORMATS)
    again.tile = [tile._replace(args=_swapped(tile.args)) for tile in again.tile]
    return (high.astype(np.uint16) << 8 | np.asarray(ImageOps.exif_transpose(again)))[..., :3]


def _swapped(args: Any) -> Any:
    """A decoder's arguments are its raw mode, such as RGB;16B, or a tuple that starts with it."""
    if not isinstance(args, str):
        return (_swapped(args[0]), *args[1:])
    little = args.endswith("L") or (args.endswith("N") and sys.byteorder == "little")
    return args[:-1] + ("B" if little else "L")


def _deep_colour_tiff(file: IO[bytes]) -> np.ndarray:
    file.seek(0)
    if file.read(2) not in (b"II", b"MM"):
        raise Unreadable("not an image, or cut off")
    import tifffile  # noqa: PLC0415 - slow to import, and rarely needed

    file.seek(0)
    with tifffile.TiffFile(file, name="the image") as tiff:
        if not tiff.pages:
            raise Unreadable("not an image, or cut off")
        page = tiff.pages.first
        _require_modest(page.imagewidth, page.imagelength)
        if page.axes not in ("YX", "YXS", "SYX") or page.samplesperpixel not in (1, 3, 4):
            raise Unreadable(f"a TIFF of shape {list(page.shape)} is neither grey nor RGB")
        values = page.asarray(maxworkers=1)
    if not values.size or values.dtype.kind not in "uif":
        raise Unreadable("not an image, or cut off")
    return values if values.ndim == 2 else np.moveaxis(values, page.axes.index("S"), 2)[..., :3]


def to_image(pixels: Tensor) -> Image.Image:
    """`pixels` is CHW in [0, 1]."""
    return Image.fromarray((pixels.cpu().clamp(0, 1) * 255).round().byte().permute(1, 2, 0).squeeze(2).numpy())


def write_class_folders(folder: Path, images: Tensor, names: list[str]) -> Path:
    for number, (image, name) in enumerate(zip(images, names, strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        to_image(image).save(folder / name / f"{number:03}.png")
    return folder
