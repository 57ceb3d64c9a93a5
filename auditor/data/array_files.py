"""Sets saved by NumPy: the arrays of an .npz, or .npy files side by side."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from auditor.core import limits
from auditor.core.errors import InputError, first_line
from auditor.data.arrays import from_arrays
from auditor.data.listing import Files, Opener, best_split, split_of, suffix, words
from auditor.data.samples import SampleSet

_LABEL_WORDS = {"y", "ys", "label", "labels", "lbl", "lbls", "target", "targets"}
_IMAGE_WORDS = {"x", "xs", "image", "images", "img", "imgs", "data", "input", "inputs", "features"}


def read_arrays(title: str, files: Files) -> SampleSet:
    """Arrays are told apart by shape. Their names matter only where there are several of a kind."""
    openers = {name[: -len(".npy")]: opener for name, opener in sorted(files.items()) if suffix(name) == ".npy"}
    shapes = {name: _header(title, name, opener)[0] for name, opener in openers.items()}
    choices = [name for name, shape in shapes.items() if len(shape) in (3, 4)]
    images = _chosen_images(title, choices, shapes)
    labels = _chosen_labels(title, images, choices, shapes)
    arrays = [_load(title, name, openers[name]) for name in (images, labels) if name is not None]
    notes = [f"Only the {split_of(images)} split of {title} was used ({images})."] * (len(choices) > 1)
    found = from_arrays(title, *arrays)
    return replace(found, notes=notes + found.notes)


def npy_pair(path: Path) -> list[Path]:
    """The file and its partner, such as x_test.npy and y_test.npy. The folder may hold other sets, so names decide."""
    siblings = {file.stem: file for file in path.parent.iterdir() if suffix(file.name) == ".npy" and file != path}
    if _is_labels(path.stem):
        partners = [name for name in siblings if not _is_labels(name) and _subject(name) == _subject(path.stem)]
    else:
        partners = _named_labels(path.stem, siblings)
    return [path, *sorted(siblings[name] for name in partners)]


def _is_labels(name: str) -> bool:
    return not _LABEL_WORDS.isdisjoint(words(name))


def _subject(name: str) -> set[str]:
    return set(words(name)) - _LABEL_WORDS - _IMAGE_WORDS


def _named_labels(images: str, names: Iterable[str]) -> list[str]:
    """For test_images, test_labels is nearer than labels, and train_labels is none."""
    fitting = [name for name in names if _is_labels(name) and _subject(name) <= _subject(images)]
    nearest = max((len(_subject(name)) for name in fitting), default=0)
    return [name for name in fitting if len(_subject(name)) == nearest]


def _chosen_images(title: str, choices: list[str], shapes: dict[str, tuple[int, ...]]) -> str:
    labelled = [name for name in choices if _named_labels(name, shapes)] or choices
    split = best_split(map(split_of, labelled))
    chosen = [name for name in labelled if split_of(name) == split] if split else choices
    if len(chosen) != 1:
        raise InputError(
            f"{title} should hold one array of images, or one for each split (such as x_test), "
            f"and holds {len(choices)} among: {', '.join(list(shapes)[:12])}"
        )
    return chosen[0]


def _chosen_labels(title: str, images: str, choices: list[str], shapes: dict[str, tuple[int, ...]]) -> str | None:
    flat = [name for name, shape in shapes.items() if len(shape) in (1, 2)]
    if len(choices) > 1:
        flat = [name for name in flat if split_of(name) == split_of(images)]
    as_long = [name for name in flat if shapes[name][0] == shapes[images][0]]
    fitting = _named_labels(images, as_long) or list(filter(_is_labels, as_long)) or as_long
    # One that is named as the labels but has another length is an error, not a set without labels.
    fitting = fitting or _named_labels(images, flat)
    if len(fitting) > 1:
        raise InputError(
            f"{title} has several arrays that could be the labels ({', '.join(fitting[:12])}): name one 'labels'"
        )
    return fitting[0] if fitting else None


def _header(title: str, name: str, opener: Opener) -> tuple[tuple[int, ...], np.dtype[Any]]:
    with _reading(title, name), opener() as file:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read(file)
    return shape, dtype


def _load(title: str, name: str, opener: Opener) -> np.ndarray:
    shape, dtype = _header(title, name, opener)
    if dtype.hasobject:
        raise InputError(f"{title}: {name} holds Python objects, which could run code: save it as numbers or strings")
    if math.prod(shape) * dtype.itemsize > limits.ARRAY_BYTES or shape[0] > limits.TABLE_ROWS:
        raise InputError(
            f"{title}: {name} is over the limit of {limits.ARRAY_BYTES:,} bytes or {limits.TABLE_ROWS:,} samples"
        )
    with _reading(title, name), opener() as file:
        return npy.read_array(file, allow_pickle=False)


@contextmanager
def _reading(title: str, name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of files that Python 2 wrote
            yield
    except Exception as error:  # NumPy's parser and a damaged archive raise a dozen unrelated types
        raise InputError(f"cannot read the array {name} of {title}: {first_line(error)}") from error
