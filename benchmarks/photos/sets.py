"""Labelled photographs, split into the clean set of a scan, images to measure on, and a training set."""

import io
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from auditor.data.splits import interleaved

CLEAN, UNSEEN = 200, 150
_MIXED = ("caltech40", "gtsrb", "eurosat", "flowers", "catsdogs")  # 40 + 43 + 10 + 5 + 2 classes
_MIXED_SIDE, _MIXED_PER_CLASS = 96, 30
_MOST_IMAGES = 2400
_TILES_IN_A_ROW = 100


@dataclass(frozen=True, eq=False)
class Photos:
    pixels: Tensor  # uint8 NCHW
    labels: Tensor

    def __getitem__(self, index: Tensor | slice) -> Photos:
        return Photos(self.pixels[index], self.labels[index])

    def at(self, side: int) -> Tensor:
        return resized(self.pixels / 255, side)


@dataclass(frozen=True, eq=False)
class Splits:
    clean: Photos
    unseen: Photos
    train: Photos


def resized(images: Tensor, side: int) -> Tensor:
    return rounded(F.interpolate(images, (side, side), mode="bilinear", antialias=True))


def rounded(images: Tensor) -> Tensor:
    return (255 * images.clamp(0, 1)).round() / 255


def read_contact_sheet(file: Path, split: str) -> Photos:
    """The small-image sets store each split as one PNG."""
    with np.load(file) as arrays:
        labels = torch.from_numpy(arrays[f"y_{split}"]).long()
        sheet = torch.from_numpy(np.atleast_3d(np.array(Image.open(io.BytesIO(arrays[f"x_{split}"].tobytes())))))
    side = sheet.shape[1] // _TILES_IN_A_ROW
    return Photos(sheet.unfold(0, side, side).unfold(1, side, side).flatten(0, 1)[: len(labels)], labels)


@cache
def splits(data: Path, name: str, classes: int) -> Splits:
    """Of the first `classes` classes of NAME.zip or NAME.npz, found anywhere under `data`."""
    photos = _mixed(data) if name == "mixed" else _read(data, name)
    photos = photos[photos.labels < classes]
    photos = photos[interleaved(photos.labels, seed=0)[:_MOST_IMAGES]]
    return Splits(photos[:CLEAN], photos[CLEAN : CLEAN + UNSEEN], photos[CLEAN + UNSEEN :])


def find_set(data: Path, name: str) -> Path:
    return next(path for path in data.rglob(f"{name}.*") if path.suffix in (".zip", ".npz"))


def _read(data: Path, name: str) -> Photos:
    file = find_set(data, name)
    if file.suffix == ".npz":
        return read_contact_sheet(file, "train")
    with zipfile.ZipFile(file) as archive:
        names = sorted(archive.namelist())
        pixels = np.stack([np.array(Image.open(archive.open(name)).convert("RGB")) for name in names])
    labels = np.unique([name.partition("/")[0] for name in names], return_inverse=True)[1]
    return Photos(torch.from_numpy(pixels).permute(0, 3, 1, 2), torch.from_numpy(labels))


def _mixed(data: Path) -> Photos:
    """A hundred classes, from five sets."""
    pixels, labels, first = [], [], 0
    for photos in (_read(data, name) for name in _MIXED):
        classes = int(photos.labels.max()) + 1
        part = photos[interleaved(photos.labels, seed=1)[: classes * _MIXED_PER_CLASS]]
        pixels.append((255 * part.at(_MIXED_SIDE)).round().byte())
        labels.append(first + part.labels)
        first += classes
    return Photos(torch.cat(pixels), torch.cat(labels))
