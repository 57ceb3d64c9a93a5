"""Graphs with labels for outputs, with fused operators, and with inputs of fewer than four axes."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from auditor import InputError
from auditor.loading.recipes import geometries
from auditor.models.onnx import runtime
from auditor.models.onnx.graph import Graph
from auditor.models.onnx.ops import OPERATORS
from auditor.models.onnx.program import Program
from auditor.models.opening import open_network
from auditor.models.preprocessing import Hints
from auditor.models.saving import save_model
from benchmarks.exports import optimised
from benchmarks.quantise import quantise
from tests.models.building import IMAGES, lively, serves, serves_sample, traced
from tests.support import SAMPLES, Wrapped, exported, sample_module

NAMES = list("abcdef")
node = helper.make_node


def rewired(before=(), shape=None, after=(), outputs=(), opset=17, **constants):
    """The clean sample. `before` turns "raw", of `shape`, into "pixels", and `after` reads "logits"."""
    model = onnx.load(SAMPLES / "clean.onnx" if opset == 17 else exported(sample_module(), opset=opset))
    graph = model.graph
    graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items())
    for first in reversed(before):
        graph.node.insert(0, first)
    graph.node.extend(after)
    if before:
        graph.input[0].CopyFrom(helper.make_tensor_value_info("raw", TensorProto.FLOAT, shape))
    if outputs:
        del graph.output[:]
        graph.output.extend(outputs)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    model.ir_version = 8
    onnx.save(model, "model.onnx")
    return "model.onnx"


def value(name, kind):
    return helper.make_tensor_value_info(name, kind, None)


def gradient(function, x=IMAGES):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x)[:, :2].diff().sum(), x)[0].flatten()


def assert_is_the_sample(network):
    assert serves_sample(network) and network.no_gradient is None and network.has_head
    assert torch.allclose(gradient(lambda x: network.run(x)[0]), gradient(sample_module()), atol=1e-3)
    assert [len(hidden) for hidden in network.run(IMAGES, network.layers)[1]] == [3] * 5


def test_labels_and_a_map_of_scores_as_custom_vision_exports_them():
    entry = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    after = [
        node("Softmax", ["logits"], ["shares"]),
        node("ArgMax", ["shares"], ["best"], axis=1),
        node("ArrayFeatureExtractor", ["names", "best"], ["label"], domain="ai.onnx.ml"),
        node("ZipMap", ["shares"], ["loss"], domain="ai.onnx.ml", classlabels_strings=NAMES),
    ]
    outputs = [
        value("label", TensorProto.STRING),
        helper.make_value_info("loss", helper.make_sequence_type_proto(entry)),
    ]
    before = [
        node("ImageScaler", ["raw"], ["scaled"], scale=2.0, bias=[1.0, 2.0, 3.0]),
        node("ImageScaler", ["scaled"], ["pixels"], scale=0.5, bias=[-0.5, -1.0, -1.5]),
    ]
    network = open_network(rewired(before, ["n", 3, 32, 32], after, outputs, 7, names=np.array(NAMES, object)))
    assert_is_the_sample(network)
    assert (network.hints.class_names, network.activation) == (tuple(NAMES), "softmax")
    save_model(network.unfrozen()[0].frozen(), Path("new.onnx"))
    assert onnx.load("new.onnx").graph.node == onnx.load("model.onnx").graph.node


@pytest.mark.parametrize("given", [("values", "indices"), ("indices",), ("values",)])
def test_the_best_few_classes(given):
    kinds = {"values": TensorProto.FLOAT, "indices": TensorProto.INT64}
    after = [node("Softmax", ["logits"], ["shares"]), node("TopK", ["shares", "k"], list(kinds))]
    assert_is_the_sample(open_network(rewired(after=after, outputs=[value(n, kinds[n]) for n in given], k=[3])))


def test_labels_that_come_from_no_scores():
    after = [node("Greater", ["logits", "zero"], ["label"])]
    with pytest.raises(InputError, match="labels but no scores"):
        open_network(rewired(after=after, outputs=[value("label", TensorProto.BOOL)], zero=np.float32(0)))


_RESHAPE, _TO_PLANES = (
    node("Reshape", ["raw", "image"], ["shaped"]),
    node("Transpose", ["shaped"], ["pixels"], perm=[0, 3, 1, 2]),
)
_AS_IT_IS = node("Identity", ["shaped"], ["pixels"])


@pytest.mark.parametrize(
    ("shape", "image"),
    [
        (["n", 3072], [-1, 3, 32, 32]),
        ([1, 3072, 1], [1, 3, 32, 32]),
        (["n", 3072], [-1, 32, 32, 3]),
        (["n", 1024, 3], [-1, 32, 32, 3]),
        (["n", 3, 1024], [-1, 3, 32, 32]),
        ([3072], [1, 3, 32, 32]),
        ([3, 32, 32], [1, 3, 32, 32]),
        ([32, 32, 3], [1, 32, 32, 3]),
    ],
)
def test_an_input_of_fewer_axes(shape, image):
    network = open_network(rewired([_RESHAPE, _TO_PLANES if image[3] == 3 else _AS_IT_IS], shape, image=image))
    assert (network.hints.channels, network.hints.size) == (3, (32, 32))
    assert_is_the_sample(network)


@pytest.mark.parametrize("shape", [(2, 784), (2, 28, 28), (1, 1, 784)])
def test_a_dense_network_for_grey_images(shape):
    net, x = nn.Sequential(nn.Flatten(), nn.Linear(784, 8), nn.ReLU(), nn.Linear(8, 3)), IMAGES[:, :1, :28, :28]
    network = open_network(traced(net, torch.rand(shape)))
    assert (network.hints.channels, network.hints.size) == (1, (28, 28)) and serves(network, net(x), x)


def test_a_flat_colour_input_is_offered_in_both_orders():
    net = nn.Linear(3072, 3)
    network = open_network(traced(net, torch.rand(1, 3072)))
    planes, interleaved = geometries(Hints(), network.hints, (32, 32), False)
    assert serves(network, net(IMAGES.flatten(1)), planes(IMAGES))
    assert serves(network, net(IMAGES.permute(0, 2, 3, 1).flatten(1)), interleaved(IMAGES))


class Block(nn.Module):
    """What onnxruntime fuses in a convolutional network."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 24, 3, 2), nn.ReLU6(), nn.MaxPool2d(2))
        self.depthwise = nn.Sequential(nn.Conv2d(24, 24, 3, padding=1, groups=24), nn.LeakyReLU(0.2))
        self.pointwise = nn.Conv2d(24, 24, 1)
        self.head = nn.Sequential(
            nn.Flatten(), nn.Linear(24, 9), nn.SiLU(), nn.Linear(9, 8), nn.Tanh(), nn.Linear(8, 4)
        )

    def forward(self, x):
        x = self.stem(x)
        return self.head(F.adaptive_avg_pool2d((x + self.pointwise(self.depthwise(x))).relu(), 1))


@pytest.mark.parametrize("level", ["EXTENDED", "ALL"])
def test_an_optimised_export_keeps_its_gradient_and_its_layers(level):
    net = lively(Block())
    network = open_network(optimised(exported(nn.Sequential(net, nn.Sigmoid())), level, Path("optimised.onnx")))
    assert any(node.domain for node in network.proto.graph.node)
    assert serves(network, net(IMAGES)) and (network.activation, network.has_head) == ("sigmoid", True)
    assert torch.allclose(gradient(lambda x: network.run(x)[0]), gradient(net), atol=1e-5)
    assert len(network.layers) == 5 and len(network.unfrozen()[1]) == 12


def test_a_quantised_softmax_is_looked_through():
    source = exported(Wrapped(sample_module(), lambda net, x: net(x).softmax(1)))
    network = open_network(quantise(source, "QOperator", IMAGES, Path("int8.onnx")))
    assert network.activation == "softmax" and serves(network, sample_module()(IMAGES), tolerance=3)


def _random(*shape):
    return np.random.default_rng(len(shape) + sum(shape)).normal(size=shape).astype(np.float32)


_X, _MASK, _IDS = _random(2, 5, 8), np.int32([[1] * 5, [1, 1, 1, 0, 0]]), np.int32([[1, 4, 2, 0, 3], [2, 2, 1, 0, 0]])
_WHOLE, _SCALE = (_random(8, 24) * 20).astype(np.int8), np.float32([0.02])
_BYTES = np.abs(_X * 40).astype(np.uint8)
FUSED = [
    ("Attention", [_X, _random(8, 24), _random(24), _MASK], {"num_heads": 2}),
    ("Attention", [_X, _random(8, 24), _random(24), np.int32([5, 3])], {"num_heads": 4, "scale": 0.1}),
    ("Attention", [_X, _random(8, 20), _random(20), None, None, _random(2, 2, 5, 5)],
     {"num_heads": 2, "qkv_hidden_sizes": [8, 8, 4]}),
    ("QAttention", [_BYTES, _WHOLE, _random(24), _SCALE, _SCALE, _MASK, np.uint8([9]), np.int8([0])], {"num_heads": 2}),
    ("MultiHeadAttention", [_X, _X * 2, _X + 1, _random(24), _MASK], {"num_heads": 2}),
    ("SkipLayerNormalization", [_X, _X * _X, _random(8), _random(8), _random(8)], {"epsilon": 1e-3}),
    ("EmbedLayerNormalization", [_IDS, _MASK, _random(6, 8), _random(7, 8), _random(2, 8), _random(8), _random(8)],
     {}),
    ("BiasGelu", [_X, _random(8)], {}),
    ("FastGelu", [_X, _random(8)], {}),
    ("QuickGelu", [_X], {"alpha": 1.5}),
    ("FusedMatMul", [_X, _X], {"transB": 1, "alpha": 0.5}),
    ("FusedMatMul", [_random(5, 2, 8), _X], {"transBatchA": 1, "transB": 1}),
    ("FusedGemm", [_X[0], _random(8, 3), _random(3)], {"activation": "LeakyRelu", "activation_alpha": 0.3}),
    ("FusedConv", [_X[None], _random(3, 2, 3, 3)], {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}),
    ("DynamicQuantizeMatMul", [_X, _WHOLE, _SCALE, np.int8([0]), _random(24)], {}),
    ("MatMulIntegerToFloat", [_BYTES, _WHOLE, _SCALE, _SCALE, np.uint8([9])], {}),
]  # fmt: skip


@pytest.mark.parametrize(("name", "inputs", "attributes"), FUSED, ids=[case[0] for case in FUSED])
def test_a_fused_operator_agrees_with_onnxruntime(name, inputs, attributes):
    names = ["" if array is None else f"in{n}" for n, array in enumerate(inputs)]
    feeds = {name: array for name, array in zip(names, inputs, strict=True) if name}
    declared = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in feeds.items()
    ]
    outputs = ["y", "lengths"] if name.startswith("Embed") else ["y"]
    fused = node(name, names, outputs, domain="com.microsoft", **attributes)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([fused], "one", declared, [value("y", TensorProto.FLOAT)])
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    session = runtime.onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    (found,) = Program(Graph(model, "in0")).run({n: torch.from_numpy(a) for n, a in feeds.items()}, ["y"])
    assert np.allclose(found, session.run(None, feeds)[0], atol=1e-4)


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("CUDA"), MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")],
    ids=["CUDA", "Python", "CPU"],
)
def test_running_out_of_memory_is_not_a_missing_gradient(error, monkeypatch):
    def fail(*arguments):
        raise error

    network = open_network(SAMPLES / "clean.onnx")
    with monkeypatch.context() as patch, pytest.raises(type(error)):
        patch.setitem(OPERATORS, "Relu", fail)
        network.run(IMAGES)
    assert_is_the_sample(network)


def test_an_input_of_the_wrong_size_is_not_a_missing_gradient():
    network = open_network(SAMPLES / "clean.onnx")
    with pytest.raises(RuntimeError):
        network.run(torch.rand(2, 3, 64, 64))
    assert_is_the_sample(network)


def test_onnxruntime_gets_batches_that_suit_it(monkeypatch):
    sizes, run = [], runtime.Runtime._run

    def run_within_memory(self, batch):
        sizes.append(len(batch["pixels"]))
        if sizes[-1] > 100:
            raise RuntimeError("Available memory of 1 is smaller than requested bytes of 2")
        return run(self, batch)

    monkeypatch.setattr(runtime.Runtime, "_run", run_within_memory)
    many = IMAGES.repeat(100, 1, 1, 1)
    scores = open_network(SAMPLES / "clean.onnx").reference(many)
    assert sizes == [128, 64, 64, 64, 64, 44] and torch.allclose(scores, sample_module()(many), atol=1e-3)


def test_position_embeddings_that_are_resized_as_the_model_runs():
    """As in Optimum's export of DINOv2."""
    positions = torch.rand(1, 8, 8, 48)

    def with_positions(net, x):
        grid = net[:12](x)
        resized = F.interpolate(positions.permute(0, 3, 1, 2), grid.shape[2:], mode="bicubic")
        return net[12:](
            (grid.permute(0, 2, 3, 1).flatten(1, 2) + resized.permute(0, 2, 3, 1).flatten(1, 2)).transpose(1, 2)
        )

    module = Wrapped(sample_module(), with_positions)
    assert serves(open_network(traced(module, IMAGES, axes=[0, 2, 3], do_constant_folding=False)), module(IMAGES))
