"""Images and labels held as arrays or tensors."""

from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from auditor.core.errors import InputError
from auditor.data.columns import column_labels
from auditor.data.depth import Extent, eight_bit, extent_of
from auditor.data.samples import Labels, SampleSet, sample_set
from auditor.data.tables import Column


def from_arrays(name: str, images: Any, labels: Any = None) -> SampleSet:
    pixels = as_batch(name, as_array(images))
    if pixels.dtype.kind == "f" and not np.isfinite([pixels.min(), pixels.max()]).all():
        raise InputError(f"{name}: some pixels are NaN or infinite")
    extent = extent_of(pixels)
    require_raw(name, extent)
    readers = [partial(_image, pixels, n, extent) for n in range(len(pixels))]
    names = [f"{name}[{n}]" for n in range(len(pixels))]
    return sample_set(name, names, readers, given_labels(name, labels, len(pixels)))


def as_array(values: Any) -> np.ndarray:
    if hasattr(values, "is_floating_point"):  # a tensor, known without importing torch; NumPy has no bfloat16
        return (values.float() if values.is_floating_point() else values).numpy(force=True)
    return np.asarray(values)


def as_batch(name: str, pixels: np.ndarray) -> np.ndarray:
    """NHW or NHWC."""
    if pixels.ndim == 4 and pixels.shape[3] not in (1, 3, pixels.shape[1]) and pixels.shape[1] in (1, 3, 4):
        pixels = pixels.transpose(0, 2, 3, 1)
    fits = pixels.ndim == 3 or (pixels.ndim == 4 and pixels.shape[3] in (1, 3, 4))
    if not fits or not pixels.size or pixels.dtype.kind not in "buif":
        raise InputError(f"{name}: an array of shape {list(pixels.shape)} is not a batch of grey or RGB images")
    return pixels[..., :3] if pixels.ndim == 4 else pixels


def require_raw(name: str, extent: Extent) -> None:
    if not extent.is_raw:
        raise InputError(
            f"{name}: values run from {extent.low:.3g} to {extent.high:.3g}; "
            "give raw pixels, such as 0 to 1 or 0 to 255, not normalised ones"
        )


def given_labels(name: str, labels: Any, count: int, class_names: tuple[str, ...] | None = None) -> Labels:
    """`labels` is None, or an array or list with a label, a list of labels or a row of 0/1 for each sample."""
    if labels is None:
        return Labels([None] * count)
    if hasattr(labels, "shape"):
        found = _array_labels(as_array(labels))
    else:
        rows = [_plain(label) for label in labels] if hasattr(labels, "__iter__") else [labels]
        found = column_labels(Column("label", rows, class_names))
    if len(found.truths) != count:
        raise InputError(f"{name}: there are {count} samples and {len(found.truths)} labels")
    return found


def _plain(label: Any) -> Any:
    return as_array(label).squeeze().tolist() if hasattr(label, "shape") else label


def _array_labels(labels: np.ndarray) -> Labels:
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "buif":
        if ((labels == 0) | (labels == 1)).all():
            return Labels([tuple(map(str, np.flatnonzero(row))) for row in labels])
        labels = labels.argmax(1)  # probabilities, or votes
    rows = labels[:, 0] if labels.shape[1:] == (1,) else np.atleast_1d(labels)
    return column_labels(Column("label", rows.tolist()))


def _image(pixels: np.ndarray, index: int, extent: Extent) -> Image.Image:
    return eight_bit(pixels[index], extent)
