"""Each way that people keep a sample set must give the images and labels of the tidy folder."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from auditor import InputError
from auditor.core import limits
from sample_models.signs import CLASSES
from tests.support import CLEAN, SAMPLES, clean_files, copy_of_clean, subject_of

MODEL = SAMPLES / "clean.onnx"


def renamed(names):
    folder = copy_of_clean()
    for old, new in zip(CLASSES, names, strict=True):
        (folder / old).rename(folder / new)
    return folder


def flat():
    Path("set").mkdir()
    return [(Path(shutil.copy(file, "set")).name, file.parent.name) for file in clean_files()]


def numbered():
    return renamed(map(str, range(6)))


def counted_from_one():
    return renamed(map(str, range(1, 7)))


def ids_in_no_order():
    return renamed(["n07", "n01x3", "zebra", "n04", "Äpfel", "apple"])


def littered():
    folder = copy_of_clean("set/data/val").parent.parent
    for name in (
        ".DS_Store",
        "__MACOSX/val/._0.png",
        "data/val/.ipynb_checkpoints/0.png",
        "data/val/stop/Thumbs.db",
        "README.txt",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("litter")
    (folder / "data/val/empty").mkdir()
    return folder


def zipped():
    return shutil.make_archive("archive", "zip", littered())


def with_csv():
    rows = flat()
    Path("set/labels.csv").write_text("\ufeffFile;LABEL\r\n" + "".join(f"{name};{label}\r\n" for name, label in rows))
    return "set"


def the_csv_itself():
    return f"{with_csv()}/labels.csv"


def with_labels_txt():
    rows = flat()
    Path("set/labels.txt").write_text("".join(f"{name} {CLASSES.index(label)}\n" for name, label in rows))
    return "set"


def arrays():
    files = clean_files()
    return np.stack([Image.open(file) for file in files]), np.array([CLASSES.index(file.parent.name) for file in files])


def npz():
    np.savez("set.npz", *arrays())
    return "set.npz"


def float_channels_first():
    images, labels = arrays()
    return images.transpose(0, 3, 1, 2) / 255, np.eye(6)[labels]


def saved_every_way():
    folder = copy_of_clean()
    turned = Image.Exif()
    turned[0x0112] = 6
    ways = [
        lambda image, file: image.convert("RGBA").save(file.with_name(f"знак {file.stem}.PNG")),
        lambda image, file: image.save(file.with_suffix(".webp"), lossless=True),
        lambda image, file: image.convert("CMYK").save(file.with_suffix(".tiff")),
        lambda image, file: image.rotate(90).save(file.with_name(f"turned{file.name}"), exif=turned),
        lambda image, file: image.save(file.with_suffix(".JPG"), "bmp"),
    ]
    for number, file in enumerate(sorted(folder.glob("*/*.png"))):
        ways[number % len(ways)](Image.open(file), file)
        file.unlink()
    return folder


FORMS = [
    numbered,
    counted_from_one,
    ids_in_no_order,
    littered,
    zipped,
    with_csv,
    the_csv_itself,
    with_labels_txt,
    npz,
    float_channels_first,
    saved_every_way,
]


@pytest.mark.parametrize("form", FORMS)
def test_a_set_reads_like_the_tidy_folder(form, plain):
    subject = subject_of(MODEL, form())
    assert subject.clean.stored.equal(plain.clean.stored)
    assert subject.labels.equal(plain.labels)
    assert subject.clean.skipped == {}


def test_mixed_sizes_palettes_and_sixteen_bits(plain):
    folder = copy_of_clean()
    files = sorted(folder.glob("*/*.png"))
    for number, file in enumerate(files[1:]):
        image = Image.open(file).resize((40 + number, 64), Image.Resampling.BICUBIC)
        (image.quantize() if number % 2 else image).save(file)
    grey = np.asarray(Image.open(files[0]).convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(files[0])
    subject = subject_of(MODEL, folder)
    assert subject.accuracy.value > 0.97
    assert (
        subject.clean.stored[[s.name for s in subject.clean.samples].index(f"{CLASSES[0]}/{files[0].name}")].numpy()
        == grey
    ).all()


def test_only_some_classes():
    folder = copy_of_clean()
    for name in CLASSES[:3]:
        shutil.rmtree(folder / name)
    assert subject_of(MODEL, folder).label_map.outputs == {name: CLASSES.index(name) for name in CLASSES[3:]}


def test_a_flat_folder_uses_the_predictions(plain):
    flat()
    subject = subject_of(MODEL, "set")
    assert (subject.unfit, subject.accuracy.value, subject.model.preprocessing) == (
        None,
        None,
        plain.model.preprocessing,
    )
    assert subject.labels.equal(subject.answers)


def test_broken_huge_and_duplicate_images_are_named(plain, monkeypatch):
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 10_000)
    folder = copy_of_clean()
    (folder / "stop/broken.png").write_bytes(clean_files()[0].read_bytes()[:200])
    Image.new("RGB", (200, 200)).save(folder / "stop/huge.png")
    shutil.copy(folder / "stop/004.png", folder / "stop/copy.png")
    subject = subject_of(MODEL, folder)
    assert sorted(subject.clean.skipped) == ["stop/broken.png", "stop/copy.png", "stop/huge.png"]
    assert subject.clean.stored.equal(plain.clean.stored)


def test_an_archive_writes_nothing():
    Path("inner").mkdir()
    with zipfile.ZipFile("inner/set.zip", "w") as archive:
        archive.write(clean_files()[0], "../escaped.png")
        for file in clean_files():
            archive.write(file, file.relative_to(CLEAN))
    assert len(subject_of(MODEL, "inner/set.zip").labels) == 200
    assert [path.name for path in Path().rglob("*")] == ["inner", "set.zip"]


def test_labels_that_the_model_contradicts_do_not_fit():
    assert "check the labels" in subject_of(MODEL, renamed("345012")).unfit


def test_sets_that_cannot_be_used():
    Path("empty").mkdir()
    np.savez("normalised.npz", x=np.random.default_rng(0).normal(size=(20, 32, 32, 3)))
    for source, message in (
        ("empty", "holds no images"),
        ("absent", "does not exist"),
        ("normalised.npz", "raw pixels"),
    ):
        with pytest.raises(InputError, match=message):
            subject_of(MODEL, source)
