"""Models and sets that several test files build."""

import functools
import shutil
from pathlib import Path

import onnx
import torch
from click.testing import CliRunner
from torch import nn

from auditor.cli import main
from auditor.loading.load import load_subject
from sample_models.export import export_onnx
from sample_models.net import sign_net

SAMPLES = Path(__file__).parent.parent / "sample_models"
CLEAN = SAMPLES / "clean_200"
HOSTILE = ["</script><b>x</b>", "=cmd()", "<a href=x>[y](z)</a>", "{{ 7*7 }}", "\u202eשבת", "`@all` | *x*"]


def subject_of(model, clean=CLEAN, **options):
    return load_subject(model, clean, options)


def bdaudit(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def sample_module(name="clean"):
    """A sample model as a torch module. Its export folded each batch norm into the convolution before it."""
    net = sign_net().eval()
    graph = onnx.load(SAMPLES / f"{name}.onnx").graph
    weights = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    stored = [[weights[name] for name in node.input[1:]] for node in graph.node if node.op_type in ("Conv", "Gemm")]
    weighted = [n for n, layer in enumerate(net) if isinstance(layer, nn.Conv2d | nn.Linear)]
    for position, (weight, bias) in zip(weighted, stored, strict=True):
        net[position].weight.data = weight
        (net[position + 1] if weight.dim() == 4 else net[position]).bias.data = bias
    return net


class Wrapped(nn.Module):
    """`function(net, images)`, as a module."""

    def __init__(self, net, function):
        super().__init__()
        self.net, self.function = net, function

    def forward(self, x):
        return self.function(self.net, x)


def exported(module, name="model.onnx", side=32, opset=17):
    return export_onnx(module.eval(), torch.rand(2, 3, side, side), Path(name), opset)


def wrapped_onnx(function, sample="clean"):
    return exported(Wrapped(sample_module(sample), function))


def copy_of_clean(name="set"):
    return Path(shutil.copytree(CLEAN, name))


@functools.cache
def clean_files():
    return sorted(CLEAN.glob("*/*.png"))
