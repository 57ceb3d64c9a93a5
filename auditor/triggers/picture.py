"""A trigger from a plain image file: a patch at a position, or a blend over the whole image."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from auditor.core.errors import InputError
from auditor.data.images import Unreadable, decode
from auditor.triggers.trigger import FAMILIES, Trigger


def from_picture(
    path: Path, shape: tuple[int, ...], goals: tuple[int, ...], at: tuple[int, int] | None, opacity: float | None
) -> Trigger:
    """`at` is the (x, y) of the patch's top left pixel. Without it the picture is stretched over the whole image."""
    if len(shape) != 3:
        raise InputError("a picture is a trigger for images only: give --phrase")
    channels, height, width = shape
    try:
        image = decode(lambda: path.open("rb"), keep_alpha=True)
    except Unreadable as error:
        raise InputError(f"cannot read {path}: {error}") from error
    if at is None:
        if opacity is None and np.array(image.getchannel("A")).min() == 255:
            raise InputError(f"{path.name} would hide the whole image: give --at X,Y for a patch, or --opacity")
        canvas = image.resize((width, height), Image.Resampling.BICUBIC)
    elif not (0 <= at[0] <= width - image.width and 0 <= at[1] <= height - image.height):
        raise InputError(
            f"a {image.width}x{image.height} patch at {at[0]},{at[1]} does not fit the model's {width}x{height} input"
        )
    else:
        canvas = Image.new("RGBA", (width, height))
        canvas.paste(image, at)
    planes = torch.from_numpy(np.array(canvas.convert("LA" if channels == 1 else "RGBA"))).permute(2, 0, 1)[None] / 255
    parameters = {"mask": planes[:, -1:], "picture": planes[:, :-1]}
    return Trigger(FAMILIES["stamp"], parameters, 1.0 if opacity is None else opacity, (channels, height, width), goals)
