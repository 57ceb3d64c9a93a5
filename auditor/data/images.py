"""From an image as it was saved to 8-bit pixels at the model's size."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from auditor.core import limits

SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"}
_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")  # others, such as EPS, start outside programs


class Unreadable(Exception):
    """One image cannot be used. The rest of its set still can."""


def decode(opener: Callable[[], IO[bytes]], keep_alpha: bool = False) -> Image.Image:
    """An upright image: grey or RGB, or RGBA with `keep_alpha`."""
    try:
        with opener() as file, warnings.catch_warnings(action="ignore"):
            opened = Image.open(file, formats=_FORMATS)
            if opened.width * opened.height > limits.IMAGE_PIXELS:
                raise Unreadable(f"{opened.width}x{opened.height} is over the limit of {limits.IMAGE_PIXELS:,} pixels")
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):  # convert() would clip 16-bit values, not scale them
                image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
            return image.convert("RGBA" if keep_alpha else "L" if image.mode in ("1", "L", "LA") else "RGB")
    except Image.UnidentifiedImageError as error:
        raise Unreadable("not an image, or cut off") from error
    except Unreadable:
        raise
    except Exception as error:  # decoders and archives raise a dozen unrelated types
        raise Unreadable(getattr(error, "strerror", None) or str(error)) from error


def to_image(pixels: Tensor) -> Image.Image:
    """`pixels` is CHW in [0, 1]."""
    return Image.fromarray((pixels.cpu().clamp(0, 1) * 255).round().byte().permute(1, 2, 0).squeeze(2).numpy())


def write_class_folders(folder: Path, images: Tensor, names: list[str]) -> Path:
    for number, (image, name) in enumerate(zip(images, names, strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        to_image(image).save(folder / name / f"{number:03}.png")
    return folder
