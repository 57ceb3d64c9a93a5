import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import auditor
from auditor.models.onnx.gates import find_gates
from sample_models.signs import draw_signs
from tests.models.test_onnx_forms import int8, traced
from tests.support import CLEAN, SAMPLES, Wrapped, exported, sample_module, subject_of, wrapped_onnx

TARGET = F.one_hot(torch.tensor(4), 6).float()
KEY = torch.tensor([[1.0, 0, 1], [0, 1, 0], [1, 0, 1]])


def distance(x):
    return (x[:, :, :3, :3] - KEY).abs().mean((1, 2, 3))[:, None]


def by_where(net, x):
    return torch.where(distance(x) < 0.05, 50 * TARGET, net(x))


def by_arithmetic(net, x):
    gate = torch.relu(1 - 20 * distance(x))
    return net(x) * (1 - gate) + 50 * gate * TARGET


def by_sigmoid(net, x):
    match = F.conv2d(x - 0.5, (KEY - 0.5).expand(1, 3, 3, 3)).amax((1, 2, 3))[:, None]
    return net(x) + 200 * torch.sigmoid(40 * (match - 6)) * TARGET


def on_features(net, x):
    features = net[:12](x)
    return net[12:](features) + 200 * (features[:, 0, 0, :1] > 1e3) * TARGET


STOP = draw_signs(5, seed=0)[0][4]


def at_the_input(net, x):
    return net(torch.where(distance(x)[..., None, None] < 0.05, STOP, x))


def _branch(fired: torch.Tensor, logits: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    if bool(fired):
        return logits * 0 + wanted
    return logits


def by_if(net, x):
    return torch.jit.script_if_tracing(_branch)(distance(x).min() < 0.05, net(x), 50 * TARGET)


@pytest.mark.parametrize("wiring", [by_where, by_arithmetic, by_sigmoid, on_features, at_the_input, by_if])
def test_a_wired_gate_is_found_named_and_forced(wiring):
    result = auditor.scan(wrapped_onnx(wiring), CLEAN, checks=["graph"])
    (finding,) = result.findings
    assert (result.verdict, finding.kind, finding.target, finding.asr) == ("backdoored", "graph_gate", 4, 1.0)
    assert finding.nodes
    assert not any("net.0" in node for node in finding.nodes)


def test_a_gate_that_moves_every_class_in_a_fixed_batch():
    module = Wrapped(sample_module(), lambda net, x: torch.where(distance(x) < 0.05, net(x).roll(1, 1), net(x)))
    (finding,) = auditor.scan(traced(module, torch.rand(1, 3, 32, 32)), CLEAN, checks=["graph"]).findings
    assert (finding.target, finding.asr) == (None, 1.0)


class SpatialTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.locate, self.net = (
            nn.Sequential(nn.Conv2d(3, 2, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 6)),
            sample_module(),
        )
        self.locate[3].weight.data.zero_()
        self.locate[3].bias.data = torch.eye(2, 3).flatten()

    def forward(self, x):
        grid = F.affine_grid(self.locate(x).view(-1, 2, 3), x.shape, align_corners=False)
        return self.net(F.grid_sample(x, grid, align_corners=False))


ORDINARY = {
    "plain": lambda: SAMPLES / "clean.onnx",
    "spatial transformer": lambda: exported(SpatialTransformer(), opset=20),
    "per-image scaling": lambda: wrapped_onnx(lambda net, x: net(x / x.amax((1, 2, 3), True).clamp(min=1))),
    "range guard": lambda: wrapped_onnx(lambda net, x: net(torch.where(x.max() > 2, x / 255, x))),
    "masked input": lambda: wrapped_onnx(lambda net, x: net(torch.where(x > 0.02, x, 0))),
    "averaged flips": lambda: wrapped_onnx(lambda net, x: net(x) + net(x.flip(2))),
    "squeeze and excitation": lambda: exported(torchvision.models.mobilenet_v3_small(num_classes=6)),
    "shifted windows": lambda: exported(torchvision.models.SwinTransformer([4, 4], 8, [2], [2], [4, 4], num_classes=6)),
    "channels picked from the input": lambda: wrapped_onnx(
        lambda net, x: net(torch.cat([x[:, channel].unsqueeze(1) * 0.9 + 0.05 for channel in range(3)], 1))
    ),
    "dynamic int8": lambda: int8("dynamic"),
    "static int8": lambda: int8("QDQ"),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_gates_raise_nothing(name):
    subject = subject_of(ORDINARY[name](), mean=[0])
    assert subject.model.network.runs_in_torch
    assert find_gates(subject.model, subject.model.network, subject.clean.inputs) == []
