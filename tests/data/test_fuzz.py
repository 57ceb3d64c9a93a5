"""Damaged and odd files give a set or an InputError, and their images pixels or Unreadable: never another exception."""

import contextlib
import io
import json
import os
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from auditor import InputError
from auditor.data.footprint import set_files
from auditor.data.images import Unreadable
from auditor.data.sources import open_samples
from auditor.data.texts import open_texts
from tests.data.pictures import NUMBERS, PIXELS, class_label, flat, parquet, png, rows, write

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))
PIECES = [*(c.encode() for c in '",;\t|\n\r 01-.{}[]:\0\\'), b"\xff\xfe", b"1e999", b"nan", b"null", b"label", b"0.png"]


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def parquet_file():
    columns = {"image": [{"bytes": png(PIXELS[0])}] * 3, "text": list("abc"), "label": NUMBERS[:3]}
    return Path(parquet("seed.parquet", columns, label=class_label())).read_bytes()


SEEDS = {
    "a.csv": lambda: rows('{name},"a, b",{label}', "file,text,label").encode(),
    "hot.tsv": lambda: rows("{name}\tx\t{hot[0]}\t{hot[1]}", "file\ttext\ta\tb").encode(),
    "boxes.txt": lambda: rows("{name} {number} 0 {n} 30 30").encode(),
    "labels.txt": lambda: rows("{label}").encode(),
    "a.jsonl": lambda: rows('{{"file": "{name}", "text": "a", "label": {hot}}}').encode(),
    "a.parquet": parquet_file,
    "a.npz": lambda: saved(lambda file: np.savez_compressed(file, x=PIXELS[:2], y=NUMBERS[:2])),
    "a.npy": lambda: saved(lambda file: np.save(file, PIXELS[:1, :4, :4])),
    "a.zip": lambda: Path(shutil.make_archive("seed", "zip", "set")).read_bytes(),
    "a.tif": lambda: saved(lambda file: tifffile.imwrite(file, np.float32(PIXELS[0, :2] / 255), photometric="rgb")),
}


def damaged(data, dice):
    data = bytearray(data)
    for _ in range(dice.randrange(4)):
        at, piece = dice.randrange(len(data) + 1), dice.choice([*PIECES, b"", dice.randbytes(1)])
        data[at : at + dice.choice([0, len(piece), len(piece), 20])] = piece
    return bytes(data)


def outcomes(path):
    assert path in set_files(path)
    for opener, source in ((open_samples, path), (open_samples, path.parent), (open_texts, path)):
        try:
            found = opener(source)
        except InputError:
            yield "refused"
            continue
        assert found.samples
        for sample in found.samples[:2]:
            assert isinstance(sample.label, str | None)
            with contextlib.suppress(Unreadable):
                assert sample.read() is not None
        yield "read"


@pytest.mark.parametrize("name", SEEDS)
def test_damaged_files(name):
    flat()
    dice, seed = random.Random(name), SEEDS[name]()
    seen = Counter(kind for _ in range(ROUNDS) for kind in outcomes(write(f"set/{name}", damaged(seed, dice))))
    assert seen["read"] > 0


WORDS = st.sampled_from(
    ["text", "label", "file", "0.png", "1", "", "images", "annotations", "categories", "columns", "data"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=2 * ROUNDS, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(values=st.lists(VALUES, max_size=3), labelled=st.booleans())
def test_json_of_any_shape(values, labelled):
    write("set/0.png", png(PIXELS[0]))
    write("set/1.png", png(PIXELS[1]))
    if labelled:
        values = [{"file": f"{n}.png", "text": "a", "label": value} for n, value in enumerate(values)]
    assert len(list(outcomes(write("set/a.json", "\n".join(map(json.dumps, values)))))) == 3
