import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from auditor.models.convolution import convolve, quick_convolutions
from auditor.models.onnx.fusing import fused
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.onnx.ops.quantised import ROUNDING
from benchmarks.quantise import quantise
from sample_models.export import export_onnx
from tests.support import SAMPLES

# Channels, kernel, stride and padding: Winograd, a pointwise layer, two stems, and one that has no quicker form.
FORMS = [(96, 3, 1, 1), (24, 1, 1, 0), (3, 7, 2, 3), (3, 4, 4, 0), (8, 3, 2, 1)]


def with_gradient(function, x):
    x = x.clone().requires_grad_()
    y = function(x)
    return y.detach(), torch.autograd.grad(y.sin().sum(), x)[0]


@given(st.sampled_from(FORMS), st.integers(7, 17), st.integers(7, 17), st.booleans(), st.booleans())
def test_a_quick_convolution_gives_the_plain_values_and_gradients(form, height, width, has_bias, is_mapped):
    channels, kernel, stride, padding = form
    x, weight = torch.randn(2, channels, height, width), torch.randn(100, channels, kernel, kernel) / kernel / channels
    arguments = weight, torch.randn(100) if has_bias else None, (stride, stride), (padding, padding), (1, 1), 1

    def quick(images):
        return convolve(images, *arguments)

    with quick_convolutions(True):
        ours = with_gradient((lambda x: torch.vmap(quick)(x[:, None])[:, 0]) if is_mapped else quick, x)
    torch.testing.assert_close(ours, with_gradient(lambda x: F.conv2d(x, *arguments), x), atol=1e-4, rtol=1e-4)


@given(st.sampled_from([1, 4, 8]), st.sampled_from([3, 7]), st.integers(1, 2), st.booleans())
def test_a_map_of_one_cell_needs_only_the_kernels_centre(groups, kernel, stride, is_trained):
    x, weight = torch.randn(3, 8, 1, 1), torch.randn(8, 8 // groups, kernel, kernel, requires_grad=is_trained)
    arguments = weight, torch.randn(8), (stride, stride), (kernel // 2, kernel // 2), (1, 1), groups
    with quick_convolutions(True):
        ours = with_gradient(lambda x: convolve(x, *arguments), x)
    torch.testing.assert_close(ours, with_gradient(lambda x: F.conv2d(x, *arguments), x), atol=1e-4, rtol=1e-4)


@given(st.sampled_from([(1, 3), (100, 5), (100, 7)]), st.integers(1, 2), st.integers(2, 8), st.booleans())
def test_training_on_small_maps_gives_the_plain_gradients(form, stride, height, is_mapped):
    groups, kernel = form
    tensors = torch.randn(3, 100, height, 5), torch.randn(100, 100 // groups, kernel, kernel) / 30, torch.randn(100)

    def gradients(function):
        x, weight, bias = (tensor.clone().requires_grad_() for tensor in tensors)

        def layer(maps):
            return function(maps, weight, bias, (stride, stride), (kernel // 2, kernel // 2), (1, 1), groups)

        y = torch.vmap(layer)(x[:, None]) if is_mapped else layer(x)
        return torch.autograd.grad(y.sin().sum(), (x, weight, bias))

    with quick_convolutions(True):
        torch.testing.assert_close(gradients(convolve), gradients(F.conv2d), atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize(("activation", "operator"), [(nn.SiLU(), "Swish"), (nn.GELU(), "Gelu")])
def test_a_spelled_out_activation_runs_as_one_node(activation, operator, tmp_path):
    net = nn.Sequential(nn.Conv2d(3, 4, 3), activation, nn.Flatten(), nn.Linear(144, 3)).eval()
    network = OnnxNetwork.open(export_onnx(net, x := torch.randn(2, 3, 8, 8), tmp_path / "m.onnx"))
    assert operator in {node.op for node in fused(network.graph, network._program._constants)} - network.operators
    torch.testing.assert_close(with_gradient(lambda x: network.run(x)[0], x), with_gradient(net, x))


def test_an_int8_graph_rounds_in_one_node_and_a_black_pixel_keeps_its_gradient(tmp_path, monkeypatch):
    x = torch.randn(16, 3, 32, 32).clamp(0, 1)
    network = OnnxNetwork.open(file := quantise(SAMPLES / "clean.onnx", "QDQ", x, tmp_path / "int8.onnx"))
    assert ROUNDING in {node.op for node in fused(network.graph, network._program._constants)}
    ours, gradient = with_gradient(lambda x: network.run(x)[0], x)
    monkeypatch.setattr("auditor.models.onnx.fusing._rounding", lambda *arguments: None)
    plain, plain_gradient = with_gradient(lambda x: OnnxNetwork.open(file).run(x)[0], x)
    torch.testing.assert_close(ours, plain)
    inside = (x > 0.01) & (x < 0.99)
    assert F.cosine_similarity(gradient[inside], plain_gradient[inside], 0) > 0.98 and gradient[x == 0].any()
