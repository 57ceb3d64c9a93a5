"""A small labelled set, for tests to save in many ways."""

import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from auditor.data.sources import open_samples

CLASSES = ("cat", "sea lion", "Möwe")
COUNT = 12
PIXELS = np.random.default_rng(0).integers(0, 256, (COUNT, 8, 8, 3), dtype=np.uint8)
NUMBERS = [2, 0, 1, 1, 0, 2, 0, 0, 1, 2, 2, 1]
LABELS = [CLASSES[number] for number in NUMBERS]
AS_NUMBERS = [str(number) for number in NUMBERS]
NAMES = [f"{n}.png" for n in range(COUNT)]


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png")
    return file.getvalue()


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def flat(folder="set"):
    return [write(f"{folder}/{name}", png(pixels)) for name, pixels in zip(NAMES, PIXELS, strict=True)]


def class_folders():
    return [write(f"set/{label}/{n}.png", png(PIXELS[n])) for n, label in enumerate(LABELS)]


def rows(template, header=None):
    """One line an image. The template may use name, n, label, number and hot."""
    fields = (
        {"name": NAMES[n], "n": n, "label": LABELS[n], "number": k, "hot": [int(k == c) for c in range(3)]}
        for n, k in enumerate(NUMBERS)
    )
    return "".join(f"{line}\n" for line in [*filter(None, [header]), *(template.format(**row) for row in fields)])


def parquet(name, columns, **features):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    described = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pq.write_table(pa.table(columns, metadata=described), name)
    return name


def class_label(names=CLASSES):
    return {"_type": "ClassLabel", "names": list(names)}


def labels_of(source):
    return [sample.label for sample in open_samples(source).samples]


def pixels_of(samples):
    return np.stack([sample.read() for sample in samples.samples])
