"""Which output is audited, and what is known of how it is made: the same for a module and for its export."""

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

from auditor import InputError
from auditor.models.opening import open_network
from tests.models.building import IMAGES, serves, serves_sample, traced
from tests.support import Wrapped, sample_module


def both_forms(module, names=None):
    return open_network(module.eval()), open_network(traced(module, IMAGES, outputs=names, axes=[0]))


def ending_in(function):
    return both_forms(Wrapped(sample_module(), function))


PROJECTION, KERNEL = torch.rand(48, 128), torch.rand(8, 3, 1, 1)
SEVERAL = {
    "features first": lambda net, x: ((v := net[:15](x)), net[15](v)),
    "features before their activation": lambda net, x: ((v := net[:14](x)), net[14:](v)),
    "maps first": lambda net, x: ((g := net[:6](x)), (h := net[6:12](g)), net[12:](h)),
    "a dict": lambda net, x: {"embedding": F.normalize(v := net[:15](x)), "out": net[15](v)},
    "a projection first": lambda net, x: ((v := net[:15](x)) @ PROJECTION, net[15](v)),
    "labels and probabilities": lambda net, x: ((z := net(x)).argmax(1), z.softmax(1), z),
}


@pytest.mark.parametrize("form", SEVERAL)
def test_the_logits_are_found_among_other_outputs(form):
    for network in ending_in(SEVERAL[form]):
        assert serves_sample(network) and network.has_head and network.alternatives == ()
        assert f"{network.output_name!r} is audited" in network.notes[0] and len(network.layers) >= 5


def test_a_second_head_is_a_candidate():
    module = Wrapped(
        nn.ModuleList([sample_module(), sample_module("badnets")]), lambda nets, x: {"a": nets[0](x), "b": nets[1](x)}
    )
    for source, network in zip((module, "model.onnx"), both_forms(module, ["a", "b"]), strict=True):
        assert (network.chosen, network.alternatives) == ("output=a", ("output=b",)) and serves_sample(network)
        assert serves_sample(open_network(source, weights="output=b"), "badnets")


@pytest.mark.parametrize(
    ("squash", "activation"),
    [
        (lambda z: z, None),
        (lambda z: 100 * z.softmax(1), "softmax"),
        (lambda z: F.log_softmax(z, 1).exp(), "softmax"),
        (lambda z: z.softmax(1).softmax(1), "softmax"),
        (lambda z: (e := z.exp()) / e.sum(1, keepdim=True), "softmax"),
        (lambda z: z.sigmoid_(), "sigmoid"),
    ],
)
def test_a_final_squashing_is_looked_through(squash, activation):
    for network in ending_in(lambda net, x: squash(net(x))):
        assert (network.activation, network.has_head, network.gives_logits) == (activation, True, True)
        assert serves_sample(network)
        x = IMAGES.clone().requires_grad_()
        assert torch.autograd.grad(network.run(x)[0].sum(), x)[0].abs().sum() > 0


def test_a_lone_logit_between_0_and_1_is_no_probability():
    for network in ending_in(lambda net, x: net(x)[:, 0] / 1000 + 0.5):
        assert network.gives_logits and network.activation is None and network.reference(IMAGES).shape == (3, 1)


def test_the_mean_of_probabilities_is_not_taken_for_logits():
    for network in ending_in(lambda net, x: (net(x).softmax(1) + net(x.flip(3)).softmax(1)) / 2):
        assert network.has_head and not network.gives_logits


ENDINGS = {
    "scaled and shifted": (lambda net, x: -net(x) * torch.arange(1.0, 7) + 3, True),
    "centred": (lambda net, x: (z := net(x)) - z.mean(1, keepdim=True), True),
    "unused classes": (lambda net, x: torch.cat([z := net(x), torch.full_like(z, -50)], 1), True),
    "averaged": (lambda net, x: torch.stack([net(x), net(x.flip(3))]).mean(0), True),
    "gated": (lambda net, x: torch.where(x.amax((1, 2, 3))[:, None] > 2, torch.ones(6), net(x)), True),
    "pooled features": (lambda net, x: net[:12](x).mean((2, 3)), False),
    "pooled branches": (
        lambda net, x: torch.cat([F.conv2d(x, KERNEL).relu(), F.conv2d(x, -KERNEL)], 1).mean((2, 3)),
        False,
    ),
    "rectified": (lambda net, x: net[:15](x), False),
    "layer norm": (lambda net, x: F.layer_norm(net(x), [6]), False),
    "tanh": (lambda net, x: net(x).tanh(), False),
    "unit length": (lambda net, x: F.normalize(net(x)), False),
    "divided by its norm": (lambda net, x: (z := net(x)) / z.square().sum(1, keepdim=True).sqrt(), False),
    "swish": (lambda net, x: (z := net(x)) * z.sigmoid(), False),
    "gelu": (lambda net, x: F.gelu(net(x)), False),
    "residual": (lambda net, x: (v := net[:14](x)) + v.relu() @ PROJECTION[:, :48], False),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_whether_there_is_a_head(ending):
    function, has_head = ENDINGS[ending]
    assert [network.has_head for network in ending_in(function)] == [has_head] * 2


def _pointwise_features():
    return nn.Sequential(nn.Conv2d(3, 512, 1), nn.BatchNorm2d(512), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.mark.parametrize(
    ("build", "has_head"),
    [
        (lambda: torchvision.models.squeezenet1_1(num_classes=128), True),
        (lambda: torchvision.models.squeezenet1_1(num_classes=256), True),
        (lambda: timm.create_model("mobilenetv3_small_050", num_classes=0), False),
        (lambda: timm.create_model("test_resnet", num_classes=0), False),
        (_pointwise_features, False),
    ],
)
def test_whether_a_real_architecture_has_a_head(build, has_head):
    assert [network.has_head for network in both_forms(build())] == [has_head] * 2


@pytest.mark.parametrize("layout", [lambda grid: grid, lambda grid: grid.permute(0, 2, 3, 1)])
def test_a_feature_map_is_pooled(layout):
    for network in ending_in(lambda net, x: layout(net[:12](x))):
        assert serves(network, sample_module()[:12](IMAGES).mean((2, 3)))
        assert (network.hints.task, network.has_head) == ("embedding", False)


def test_a_module_that_returns_boxes():
    with pytest.raises(InputError, match="a detector"):
        open_network(Wrapped(sample_module(), lambda net, x: [{"boxes": z[:4], "scores": z} for z in net(x)]))


def test_an_export_that_takes_sound():
    for module, shape in ((nn.Linear(16000, 2), [16000]), (nn.Conv1d(40, 2, 100), [40, 100])):
        with pytest.raises(InputError, match="audio model"):
            open_network(traced(module, torch.rand(2, *shape)))
