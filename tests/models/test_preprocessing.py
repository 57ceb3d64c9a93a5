"""Preprocessing against the libraries' own, on an oblong test card."""

import json
from dataclasses import asdict

import pytest
import timm.data
import transformers
from hypothesis import given
from hypothesis import strategies as st
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES

from auditor.loading.recipes import geometries
from auditor.models.preprocessing import Hints, Preprocessing
from auditor.models.processors import timm_hints, transformers_hints
from tests.models.building import card, first_recipe, prepared


def assert_agrees(hints, image, expected, levels=2):
    recipe = first_recipe(hints)
    assert Preprocessing.from_dict(json.loads(json.dumps(asdict(recipe)))) == recipe
    found = prepared(recipe, image)
    assert found.shape == expected.shape
    assert (found - expected).abs().max() * min(recipe.std) / recipe.scale <= (levels + 0.01) / 255


@given(
    st.sampled_from(["center", "squash", "border"]),
    st.sampled_from([0.875, 0.95, 1.0, 1.15]),
    st.sampled_from(["bilinear", "bicubic"]),
    st.sampled_from([(3, 64, 64), (3, 48, 80)]),
    st.tuples(st.integers(20, 300), st.integers(81, 300)),
)
def test_timm(mode, share, interpolation, size, image_size):
    config = {"input_size": size, "crop_mode": mode, "crop_pct": share, "interpolation": interpolation}
    config |= {"mean": (0.2, 0.4, 0.6), "std": (0.3, 0.2, 0.25)}
    image = card(*image_size)
    assert_agrees(timm_hints(config), image, timm.data.create_transform(**config)(image)[None])


FAMILIES = {
    names["torchvision"].removesuffix("ImageProcessor")
    for kind, names in IMAGE_PROCESSOR_MAPPING_NAMES.items()
    if kind in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES and "torchvision" in names
}
NOT_PIXELS = {"ImageGPT", "Siglip2", "Gemma3"}  # their models are refused
NEEDED = {
    "Donut": {"size": {"height": 160, "width": 128}},
    "TextNet": {"do_center_crop": True, "size": {"shortest_edge": 256}},
}
VARIANTS = [
    ("ConvNext", {"size": 224, "crop_pct": 0.875}),
    ("DeiT", {"size": 256, "crop_size": 224}),
    ("Beit", {"size": 256, "crop_size": 224, "do_center_crop": True}),
    ("Bit", {"size": {"shortest_edge": 256}}),
    ("CLIP", {"size": 224, "crop_size": 224, "do_resize": False}),
    (
        "EfficientNet",
        {"rescale_offset": True, "rescale_factor": 1 / 127.5, "image_std": [0.4, 0.5, 0.6], "resample": 0},
    ),
    ("EfficientNet", {"include_top": False, "do_center_crop": True}),
    ("EfficientNet", {"do_normalize": False}),
    ("MobileViT", {"size": 288, "do_flip_channel_order": False, "do_normalize": True}),
    ("PoolFormer", {"size": {"height": 224, "width": 224}}),
    ("ViT", {"size": {"height": 96, "width": 160}, "do_rescale": False, "do_normalize": False}),
    ("DINOv3ViT", {}),
]


@pytest.mark.parametrize(
    ("family", "settings"), [(f, NEEDED.get(f, {})) for f in sorted(FAMILIES - NOT_PIXELS)] + VARIANTS
)
@pytest.mark.parametrize("image_size", [(301, 452), (400, 267)])
def test_transformers(family, settings, image_size):
    levels = 12 if family == "Donut" or settings.get("resample") == 0 else 2  # it resizes twice; a tie of pixels
    image, name = card(*image_size), f"{family}ImageProcessor"
    expected = getattr(transformers, name)(**settings)(image, return_tensors="pt").pixel_values
    assert_agrees(transformers_hints({}, settings | {"image_processor_type": name}), image, expected.float(), levels)


def test_a_processor_that_is_named_by_its_old_class_or_by_the_model():
    named = transformers_hints({}, {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224})
    assert named == transformers_hints({"model_type": "resnet"}, {"size": 224})
    assert named.framing.zoom == (256 / 224,) * 2


def test_a_long_thin_image_is_not_blown_up():
    assert first_recipe(timm_hints({})).to_pixels(card(1, 200_000)).shape == (3, 224, 224)


def test_the_preprocessing_of_a_version_1_guard_keeps_its_meaning():
    stored = {"channels": 3, "size": [4, 4], "crop": 1.0, "scale": 1.0, "mean": [0.0], "std": [1.0], "bgr": False}
    image = card(8, 16)
    pixels = Preprocessing.from_dict(stored).to_pixels(image)
    assert pixels.permute(1, 2, 0).numpy().tobytes() == image.resize((4, 4)).tobytes()


def test_plain_weights_are_offered_at_every_plausible_size():
    plain = Hints(channels=3, usual_size=(224, 224))
    sizes = [shape.size[0] for shape in geometries(Hints(), plain, (500, 375), False)]
    assert sizes[0] == 224 and {128, 160, 192, 256} < set(sizes)
    assert len(geometries(Hints(size=(160, 160)), plain, (500, 375), False)) == 1
