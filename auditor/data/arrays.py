"""Sample sets held as arrays: .npz files, and what the Python API is given."""

import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from auditor.core import limits
from auditor.core.errors import InputError, first_line
from auditor.core.files import require_modest_archive
from auditor.data.samples import Sample, SampleSet


def read_npz(path: Path) -> SampleSet:
    """The arrays are told apart by shape, so their names do not matter."""
    try:
        require_modest_archive(path, limits.ARRAY_BYTES)
        with np.load(path, allow_pickle=False) as file:
            arrays = {name: np.asarray(file[name]) for name in file.files}
    except (OSError, ValueError, MemoryError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path.name}: {first_line(error)}") from error
    images = [name for name, array in arrays.items() if array.ndim in (3, 4)]
    if len(images) != 1:
        raise InputError(
            f"{path.name} should hold one array of images, and holds {len(images)} among: {', '.join(arrays)}"
        )
    labels = [name for name, array in arrays.items() if array.ndim in (1, 2) and len(array) == len(arrays[images[0]])]
    if len(labels) > 1:
        labels = [name for name in labels if name.lower() in ("y", "label", "labels", "target", "targets")] or labels
    if len(labels) > 1:
        raise InputError(
            f"{path.name} has several arrays that could be the labels ({', '.join(labels)}): name one 'labels'"
        )
    return from_arrays(path.name, arrays[images[0]], arrays[labels[0]] if labels else None)


def from_arrays(name: str, images: Any, labels: Any = None) -> SampleSet:
    pixels = _as_array(images)
    if pixels.ndim == 4 and pixels.shape[3] not in (1, 3) and pixels.shape[1] in (1, 3):
        pixels = pixels.transpose(0, 2, 3, 1)
    if (
        not (pixels.ndim == 3 or (pixels.ndim == 4 and pixels.shape[3] in (1, 3, 4)))
        or not pixels.size
        or pixels.dtype.kind not in "uif"
    ):
        raise InputError(f"{name}: an array of shape {list(pixels.shape)} is not a batch of grey or RGB images")
    low, high = float(pixels.min()), float(pixels.max())
    if not -0.01 <= low <= high <= 255.5:
        raise InputError(
            f"{name}: values run from {low:.3g} to {high:.3g}; give raw pixels, 0 to 1 or 0 to 255, not normalised"
        )
    scale = 255 if pixels.dtype.kind == "f" and high <= 1.01 else 1
    texts = [None] * len(pixels) if labels is None else _label_texts(name, _as_array(labels), len(pixels))
    return SampleSet(
        name, [Sample(f"{name}[{n}]", text, partial(_image, pixels, n, scale)) for n, text in enumerate(texts)]
    )


def _as_array(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def _label_texts(name: str, labels: np.ndarray, count: int) -> list[str]:
    if labels.ndim == 2:
        labels = labels.argmax(1) if labels.shape[1] > 1 else labels[:, 0]
    if labels.shape != (count,):
        raise InputError(f"{name}: there are {count} images and {labels.size} labels")
    return [str(label).removesuffix(".0") for label in labels.astype(str)]


def _image(pixels: np.ndarray, index: int, scale: int) -> Image.Image:
    array = (pixels[index].astype(np.float32) * scale).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
