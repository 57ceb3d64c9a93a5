"""A model that resizes or crops its own input is presented at the size that its first layer sees."""

import json
from dataclasses import asdict
from pathlib import Path

import onnx
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision.transforms import v2
from torchvision.transforms.functional import pil_to_tensor

from auditor.models.opening import open_network
from auditor.models.preprocessing import Hints, Preprocessing
from auditor.models.saving import save_model
from tests.models.building import IMAGES, card, first_recipe, prepared, serves, serves_sample, traced
from tests.support import Wrapped, exported, sample_module

FRONTS = {
    "bilinear": (128, lambda x: F.interpolate(x, (32, 32), mode="bilinear")),
    "bicubic": (64, lambda x: F.interpolate(x, (32, 32), mode="bicubic", align_corners=True)),
    "a factor": (96, lambda x: F.interpolate(x, scale_factor=1 / 3)),
    "after normalising": (64, lambda x: F.interpolate((x - 0.5) * 2, (32, 32), mode="bilinear") / 2 + 0.5),
    "after a swap of channels": (64, lambda x: F.interpolate(torch.cat(x.split(1, 1)[::-1], 1), (32, 32)).flip(1)),
    "pooling": (128, lambda x: F.avg_pool2d(x, 4)),
    "a crop": (48, lambda x: x[:, :, 4:-12, 8:-8]),
    "strides": (64, lambda x: x[..., 1::2, ::2]),
    "a resize and a crop": (128, lambda x: F.interpolate(x, (40, 40), mode="bilinear")[..., 4:36, 4:36]),
}


def behind(front):
    return Wrapped(sample_module(), lambda net, x: net(front(x))).eval()


def assert_serves_card(network, module, image):
    recipe = first_recipe(network.hints, image.size[::-1])
    assert recipe.size == (32, 32) and Preprocessing.from_dict(json.loads(json.dumps(asdict(recipe)))) == recipe
    served = module(pil_to_tensor(image)[None] / 255)
    assert serves(network, served, prepared(recipe, image), tolerance=0.02 * float(served.detach().abs().max()))


@pytest.mark.parametrize("form", ["module", "onnx"])
@pytest.mark.parametrize("front", FRONTS)
def test_the_search_sees_the_inner_size_and_samples_go_the_served_way(front, form):
    side, module = FRONTS[front][0], behind(FRONTS[front][1])
    network = open_network(module if form == "module" else exported(module, side=side))
    follows_its_input = form == "module" and front in ("a factor", "pooling", "a crop", "strides")
    assert network.hints.size == (None if follows_its_input else (32, 32))
    assert serves_sample(network) and "shrinks its input" in network.notes[0]
    assert_serves_card(network, module, card(side, side))
    x = IMAGES.clone().requires_grad_()
    found, expected = (torch.autograd.grad(z.sum(), x)[0] for z in (network.run(x)[0], sample_module()(x)))
    assert torch.allclose(found, expected, atol=1e-3)


def test_torchvisions_own_transforms():
    module = behind(nn.Sequential(v2.Resize(40), v2.CenterCrop(32), v2.Normalize([0.0] * 3, [1.0] * 3)))
    network = open_network(module)
    assert network.hints.size == (32, 32) and serves_sample(network)
    assert_serves_card(network, module, card(90, 150))


@given(
    st.sampled_from(["nearest", "nearest-exact", "bilinear", "bicubic", "area"]),
    st.booleans(),
    st.integers(33, 150),
    st.integers(33, 150),
)
def test_an_image_of_any_size_is_resized_by_the_models_own_kernel(mode, antialias, height, width):
    def front(x):
        return F.interpolate(x, (32, 32), mode=mode, antialias=antialias and mode.startswith("bi"))

    hints, image = (
        open_network(nn.Sequential(Wrapped(None, lambda _, x: front(x)), nn.Conv2d(3, 2, 32))).hints,
        card(height, width),
    )
    expected = front(pil_to_tensor(image)[None].float()).clamp(0, 255)[0]
    # Where a sample point lies exactly between two pixels, single and double precision may pick different ones.
    assert ((first_recipe(hints, (64, 64)).to_pixels(image) - expected).abs() < 0.51).float().mean() > 0.9


def test_an_export_that_takes_any_size_with_its_channels_last():
    module = behind(lambda x: F.interpolate(x.permute(0, 3, 1, 2), (32, 32), mode="bilinear"))
    network = open_network(traced(module, torch.rand(2, 50, 50, 3), axes=[0, 1, 2]))
    assert network.hints.size == (32, 32) and serves_sample(network)
    assert_serves_card(network, lambda x: module(x.permute(0, 2, 3, 1)), card(70, 110))


def test_small_images_that_a_model_enlarges_are_searched_as_they_are():
    module = behind(FRONTS["bilinear"][1])
    network, x = open_network(module), IMAGES[..., :16, :16]
    assert first_recipe(network.hints, (16, 16)) == Preprocessing(3, (16, 16))
    assert serves(network, module(x), x, 1e-3)


def test_the_outer_size_still_runs_and_saving_keeps_the_graph():
    module, large = behind(FRONTS["bilinear"][1]), torch.rand(2, 3, 128, 128)
    network = open_network(exported(module, side=128))
    assert serves(network, module(large), large, 1e-3)
    assert first_recipe(network.hints, flags=Hints(size=(128, 128))) == first_recipe(network.hints)
    twin, weights = network.unfrozen()
    weights[0].data *= 0.5
    save_model(trained := twin.frozen(), Path("new.onnx"))
    old, new = (onnx.load(name).graph for name in ("model.onnx", "new.onnx"))
    assert (new.node, new.input) == (old.node, old.input)
    assert serves(open_network("new.onnx"), trained.reference(IMAGES)) and not serves_sample(trained)


def test_a_path_round_the_resize_is_not_cut_off():
    module = Wrapped(sample_module(), lambda net, x: net(F.interpolate(x, (32, 32))) + (x[:, 0, 1, 1:2] > 2))
    for source in (module, exported(module, side=64)):
        assert open_network(source).hints.shrinking is None
