"""Sets saved by NumPy, and sets given from Python."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset
from torchvision import datasets, transforms

from auditor import InputError
from auditor.core import limits
from auditor.data.images import Unreadable
from auditor.data.sources import open_samples
from tests.data.pictures import AS_NUMBERS, COUNT, LABELS, NUMBERS, PIXELS, class_folders, flat, labels_of, pixels_of

TENSORS = torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255
PICTURES = [Image.fromarray(pixels) for pixels in PIXELS]


def holds_the_set(source, labels=AS_NUMBERS):
    found = open_samples(source)
    return np.array_equal(pixels_of(found), PIXELS) and [sample.label for sample in found.samples] == labels


@pytest.mark.parametrize(
    ("images", "labels"), [("{}_images", "{}_labels"), ("x_{}", "y_{}"), ("{}X", "{}Y"), ("X{}", "Y{}")]
)
def test_the_test_split_is_used_and_named(images, labels):
    arrays = {}
    for split, shift in (("train", 1), ("val", 2), ("test", 0)):
        arrays[images.format(split)] = np.roll(PIXELS, shift, 0)
        arrays[labels.format(split)] = np.roll(NUMBERS, shift)[:, None]
    np.savez("set.npz", **arrays, names=np.array([{}], dtype=object))
    assert holds_the_set("set.npz")
    assert open_samples("set.npz").notes == [f"Only the test split of set.npz was used ({images.format('test')})."]
    for name, array in arrays.items():
        np.save(name, array)
    pair = f"{images.format('test')}.npy", f"{labels.format('test')}.npy"
    assert all(holds_the_set(source) for source in (".", pair, *pair))


def test_a_split_with_labels_comes_before_one_without():
    np.savez("set.npz", x_test=PIXELS[::-1], x_val=PIXELS, y_val=NUMBERS)
    assert holds_the_set("set.npz")


def test_several_npy_files_may_share_their_labels():
    for name, array in (("fog", PIXELS), ("snow", PIXELS[::-1]), ("labels", NUMBERS), ("train_labels", [0] * COUNT)):
        np.save(name, array)
    assert holds_the_set("fog.npy")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": PIXELS, "b": PIXELS}, "one array of images, or one for each split"),
        ({"x": PIXELS, "a": NUMBERS, "b": NUMBERS}, "name one 'labels'"),
        ({"x": PIXELS, "y": NUMBERS[1:]}, "12 samples and 11 labels"),
        ({"x": PIXELS, "y": np.array(LABELS, dtype=object)}, "Python objects"),
        ({"x": PIXELS / 127 - 1}, "raw pixels"),
        ({"x": PIXELS * np.nan}, "NaN"),
        ({"x": np.zeros((COUNT, 64, 64))}, "over the limit"),
    ],
)
def test_arrays_that_cannot_be_used(arrays, message, monkeypatch):
    monkeypatch.setattr(limits, "ARRAY_BYTES", 100_000)
    np.savez("set.npz", **arrays)
    with pytest.raises(InputError, match=message):
        open_samples("set.npz")


def test_rows_of_labels():
    one_hot = np.eye(3)[NUMBERS]
    assert labels_of((PIXELS, one_hot)) == labels_of((PIXELS, one_hot * 0.7 + 0.1)) == AS_NUMBERS
    assert labels_of((PIXELS, (one_hot * 0.7 + 0.1).tolist())) == AS_NUMBERS
    found = open_samples((PIXELS[:2], np.array([[1, 0, 1], [0, 0, 0]])))
    assert ([(s.label, s.tags) for s in found.samples], found.class_names) == ([(None, ("0", "2")), (None, ())], None)


class Stream(IterableDataset):
    def __iter__(self):
        return ({"image": image, "label": label} for image, label in zip(TENSORS, NUMBERS, strict=True))


DATASET = TensorDataset(TENSORS, torch.tensor(NUMBERS))
LABELLED = {
    "tensors": (TENSORS, torch.tensor(NUMBERS)),
    "dataset": DATASET,
    "subset": Subset(DATASET, range(COUNT)),
    "loader": DataLoader(DATASET, batch_size=5),
    "loader without batches": DataLoader(DATASET, batch_size=None),
    "stream": Stream(),
    "loader of dictionaries": DataLoader(Stream(), batch_size=3),
    "pictures": (PICTURES, NUMBERS),
    "pairs": list(zip(PICTURES, NUMBERS, strict=True)),
    "arrays": (list(PIXELS), NUMBERS),
    "nested lists": (PIXELS.tolist(), NUMBERS),
}


@pytest.mark.parametrize("form", LABELLED)
def test_python_objects_with_labels(form):
    assert holds_the_set(LABELLED[form])


def test_python_objects_without_labels():
    paths = flat()
    for source in (paths, tuple(map(str, paths)), iter(paths), PICTURES, DataLoader(TensorDataset(TENSORS), 5)):
        assert holds_the_set(source, [None] * COUNT)
    assert holds_the_set((paths, LABELS), LABELS)


def test_listed_paths_are_named_without_their_shared_folders():
    first, missing = open_samples([flat("set/a")[0].absolute(), "set/b/gone.png"]).samples
    assert (first.name, missing.name) == ("a/0.png", "b/gone.png")
    with pytest.raises(Unreadable, match="No such file"):
        missing.read()


@pytest.mark.parametrize("transform", [None, transforms.ToTensor()])
def test_an_image_folder_gives_its_class_names(transform):
    class_folders()
    found = open_samples(datasets.ImageFolder("set", transform))
    assert found.class_names == tuple(sorted(set(LABELS)))
    assert {(s.read().tobytes(), s.label) for s in found.samples} == set(zip(map(bytes, PIXELS), LABELS, strict=True))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (TensorDataset(TENSORS * 2 - 1), "not normalised"),
        ([], "no images"),
        (5, "not a sample set"),
        ([{}], "no image"),
    ],
)
def test_python_objects_that_cannot_be_used(source, message):
    with pytest.raises(InputError, match=message):
        open_samples(source)


def test_a_stream_without_end_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "ARRAY_BYTES", 10_000)
    with pytest.raises(InputError, match="give fewer"):
        open_samples(itertools.cycle(PICTURES))
