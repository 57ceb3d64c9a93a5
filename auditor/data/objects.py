"""Sets of images given from Python: a Dataset, a DataLoader, or a list of paths, PIL images or arrays."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from auditor.core import limits
from auditor.core.errors import InputError, first_line
from auditor.data.arrays import as_array, as_batch, from_arrays, given_labels, require_raw
from auditor.data.images import Loader, Pixels, Stored, Unreadable, load, upright
from auditor.data.listing import opener_of
from auditor.data.samples import SampleSet, sample_set

_IMAGE_KEYS = ("image", "img", "images", "pixel_values", "x")
_LABEL_KEYS = ("label", "labels", "target", "targets", "fine_label", "y")


def from_objects(source: Any, labels: Any = None) -> SampleSet:
    if getattr(source, "ndim", 0) > 1:
        return from_arrays("array", source, labels)
    title = type(source).__name__
    if not hasattr(source, "__iter__") and not _is_dataset(source):
        raise InputError(f"a {title} is not a sample set: give a path, an array, a Dataset, a DataLoader or a list")
    if _is_dataset(source):  # it may be large, so its images stay in it
        loaders: list[Loader] = [partial(_load_item, source, n) for n in range(len(source))]
        own_labels = _dataset_labels(source) if labels is None else []
        names = [f"{title}[{n}]" for n in range(len(loaders))]
    else:
        images, own_labels = _gathered(title, source)
        loaders, names = [partial(_load, image) for image in images], _names(title, images)
    if not loaders:
        raise InputError(f"the {title} holds no images")
    pixels = Pixels(loaders)
    if not _are_paths(source):
        _require_raw(title, pixels, loaders[0])
    class_names = _class_names(source) if labels is None else None
    found = given_labels(title, own_labels if labels is None else labels, len(loaders), class_names)
    return sample_set(title, names, pixels.readers(), found)


def _is_dataset(source: Any) -> bool:
    """A torch Dataset gives its items by number, and has no iterator of its own."""
    return hasattr(source, "__len__") and hasattr(source, "__getitem__") and not hasattr(source, "__iter__")


def _are_paths(source: Any) -> bool:
    return isinstance(source, Sequence) and all(isinstance(item, str | os.PathLike) for item in source)


def _require_raw(title: str, pixels: Pixels, first: Loader) -> None:
    try:
        is_array = isinstance(first(), np.ndarray)
    except Unreadable:
        return
    for extent in pixels.extents.values() if is_array else ():
        require_raw(title, extent)


def _parts(item: Any) -> tuple[Any, Any]:
    """The image and the label of an item, or the images and labels of a batch."""
    if isinstance(item, Mapping):
        image, label = (next((item[key] for key in keys if key in item), None) for keys in (_IMAGE_KEYS, _LABEL_KEYS))
        if image is None:
            raise InputError(f"an item with the keys {', '.join(map(str, item))} has no image: name one 'image'")
        return image, label
    if isinstance(item, tuple | list) and item and not isinstance(item[0], list | int | float):  # not rows of pixels
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _dataset_labels(dataset: Any) -> list[Any]:
    """torchvision's sets list their targets, which saves decoding every image."""
    targets = getattr(dataset, "targets", None)
    stock = type(dataset).__getitem__.__module__.startswith("torchvision.")
    if stock and targets is not None and len(targets) == len(dataset) and not dataset.target_transform:
        return list(targets)
    return [_parts(dataset[n])[1] for n in range(len(dataset))]


def _class_names(source: Any) -> tuple[str, ...] | None:
    dataset = source
    while not hasattr(dataset, "classes") and hasattr(dataset, "dataset"):  # inside a DataLoader or a Subset
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    usable = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return tuple(names) if names and usable and not getattr(dataset, "target_transform", None) else None


def _gathered(title: str, source: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    images, labels, size = [], [], 0
    for image, label in _unbatched(source):
        images.append(image)
        labels.append(label)
        size += 3 * image.width * image.height if isinstance(image, Image.Image) else getattr(image, "nbytes", 0)
        # A list is in memory already. A stream may have no end.
        if not isinstance(source, Sequence) and (size > limits.ARRAY_BYTES or len(images) > limits.TABLE_ROWS):
            raise InputError(
                f"the {title} gives over {limits.ARRAY_BYTES:,} bytes or {limits.TABLE_ROWS:,} images: give fewer"
            )
    return images, labels


def _unbatched(source: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    batched = getattr(source, "batch_sampler", None) is not None  # a DataLoader
    for item in source:
        images, labels = _parts(item)
        if getattr(images, "ndim", 0) == 4 or (batched and hasattr(images, "__len__") and not isinstance(images, str)):
            yield from zip(images, [None] * len(images) if labels is None else labels, strict=True)
        else:
            yield images, labels


def _names(title: str, images: list[Any]) -> list[str]:
    """Reports are passed around, so a path loses the folders that all share."""
    if not images or not _are_paths(images):
        return [f"{title}[{n}]" for n in range(len(images))]
    paths = [Path(image).absolute().parts for image in images]
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(parts[shared:]) for parts in paths]


def _load_item(dataset: Any, index: int) -> Stored:
    try:
        item = dataset[index]
    except OSError as error:  # a broken file
        raise Unreadable(first_line(error)) from error
    return _load(_parts(item)[0])


def _load(image: Any) -> Stored:
    if isinstance(image, str | os.PathLike):
        return load(opener_of(Path(image)))
    if isinstance(image, bytes):
        return load(partial(io.BytesIO, image))
    if isinstance(image, Image.Image):
        return upright(image)
    try:
        return as_batch("", as_array(image)[None])[0]
    except (InputError, ValueError) as error:
        shape = list(getattr(image, "shape", ()))
        raise Unreadable(f"a {type(image).__name__} of shape {shape} is not a grey or RGB image") from error
