"""`set_files` lists what reading a set may read, and nothing else."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from auditor.data import footprint
from auditor.data.footprint import set_files
from tests.data.pictures import NAMES, NUMBERS, PIXELS, flat, parquet, png, rows, write


def test_a_folder_gives_its_images_and_label_files_but_not_our_results():
    read = [*flat(), write("set/labels.csv", rows("{name},{label}")), write("set/deep/classes.txt", "cat")]
    write("set/rows.csv", "path,prediction,flagged,score,recovered_label,orion,ted\n")
    write("set/result.json", json.dumps({"schema": 1, "verdict": "backdoored"}))
    for name in ("report.html", "model.onnx", ".git/0.png", "3.txt"):
        write(f"set/{name}", "x")
    assert set_files(Path("set")) == sorted(read)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", rows("{name},{label}")),
        ("a.csv", rows("{n},{label}", "id,breed")),
        ("a.csv", rows("{name},a long caption of this one,{label}", "img,text,label")),
        ("a.txt", rows("{name} {label} 0 0 8 8")),
        ("a.txt", rows("{n} {label}")),
        ("a.json", json.dumps(dict(zip(NAMES, NUMBERS, strict=True)))),
    ],
    ids=range(6),
)
def test_an_image_table_gives_the_images_that_it_names(name, content):
    images = flat("set/images")
    write("set/out/other.png", png(PIXELS[0]))
    table = write(f"set/{name}", content)
    assert set_files(table) == sorted([table, *images])


def test_a_table_that_names_no_images_stands_alone(monkeypatch):
    monkeypatch.setattr(footprint, "in_folder", lambda folder: pytest.fail(f"walked {folder}"))
    for table in (
        write("a.csv", rows("{n},see {name} now,{number}", "id,text,label")),
        write("b.csv", rows("{n},a film that I liked very much,{number}", "id,opinion,label")),
        write("a.txt", "A fine film.\nDull.\nGreat fun\n"),
        write("a.jsonl", '"one"\n"two"\n'),
        write("b.jsonl", "{broken"),
        write("a.zip", "PK"),
        Path(parquet("a.parquet", {"image": [{"bytes": png(PIXELS[0]), "path": "0.png"}]})),
    ):
        assert set_files(table) == [table]


def test_an_npy_file_gives_its_partner():
    for name in ("x_test", "y_test", "x_train", "y_train"):
        np.save(name, NUMBERS)
    assert set_files(Path("x_test.npy")) == set_files(Path("y_test.npy")) == [Path("x_test.npy"), Path("y_test.npy")]


def test_it_needs_no_torch():
    code = "import sys, auditor.data.footprint; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=False).returncode == 0
