import onnx
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from auditor.data.splits import halves, interleaved
from auditor.loading.labels import best_map
from auditor.loading.misfit import misfit
from auditor.tasks import SingleLabel
from tests.support import SAMPLES, subject_of, wrapped_onnx

RECIPES = {
    "bytes": (255.0, (0.0,), (1.0,), False),
    "imagenet": (1.0, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), False),
    "signed": (1.0, (0.5,), (0.5,), False),
    "caffe": (255.0, (103.939, 116.779, 123.68), (1.0,), True),
}


def wanting(scale, mean, std, bgr, sample="clean"):
    def undo(net, x):
        pixels = (x * torch.tensor(std).view(-1, 1, 1) + torch.tensor(mean).view(-1, 1, 1)) / scale
        return net(pixels.flip(1) if bgr else pixels)

    return wrapped_onnx(undo, sample)


@pytest.mark.parametrize("name", RECIPES)
def test_unstated_preprocessing_is_found(name):
    found = subject_of(wanting(*RECIPES[name])).model.preprocessing
    assert (found.scale, found.mean, found.std, found.bgr) == RECIPES[name]


def test_flags_override_the_search():
    found = subject_of(SAMPLES / "clean.onnx", mean=[0.1], std=[0.9]).model.preprocessing
    assert (found.mean, found.std) == ((0.1,), (0.9,))


def test_the_clean_set_wins_over_metadata_and_says_so():
    path = wanting(1.0, (0.0,), (1.0,), True)
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"Image.BitmapPixelFormat": "Rgb8"})
    onnx.save(model, path)
    subject = subject_of(path)
    assert subject.model.preprocessing.bgr
    assert "fits better with: 32x32; BGR" in subject.notes[0]


def test_a_background_class_is_found(plain):
    subject = subject_of(wrapped_onnx(lambda net, x: F.pad(net(x), (1, 0), value=-50.0)))
    assert subject.labels.equal(plain.labels + 1)


@given(classes=st.integers(11, 30), as_text=st.booleans())
def test_numbered_folders_map_either_way(classes, as_text):
    names = sorted(map(str, range(classes)), key=str if as_text else int)
    assert best_map(names, torch.arange(classes), classes, None).outputs == {name: n for n, name in enumerate(names)}


@pytest.mark.parametrize(("right", "fits"), [(0.52, True), (0.17, False)])
def test_a_weak_model_fits_and_a_chance_one_does_not(right, fits):
    labels = torch.arange(200) % 10
    predicted = torch.where(torch.arange(200) < right * 200, labels, (labels + 3) % 10)
    assert (misfit(SingleLabel(logits := F.one_hot(predicted).float()), logits, None, labels) is None) == fits


@given(labels=st.lists(st.integers(0, 6), min_size=2, max_size=60), seed=st.integers(0, 9))
def test_halves_are_disjoint_and_balanced(labels, seed):
    labels = torch.tensor(labels)
    first, second = halves(labels, seed)
    assert sorted([*first.tolist(), *second.tolist()]) == list(range(len(labels)))
    assert (labels[first].bincount(minlength=7) - labels[second].bincount(minlength=7)).abs().max() <= 1
    assert abs(len(first) - len(second)) <= 1
    present = len(labels.unique())
    assert len(labels[interleaved(labels, seed)[:present]].unique()) == present
