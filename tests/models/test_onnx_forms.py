"""Each way that people export a model must give the logits and the gradient of the plain export."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper
from torch import nn

from benchmarks.nets import Transformer
from benchmarks.quantise import quantise
from sample_models.signs import draw_signs
from tests.support import SAMPLES, Wrapped, exported, sample_module, subject_of, wrapped_onnx


def default_exporter(sample="clean"):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(sample_module(sample), (torch.rand(1, 3, 32, 32),), "model.onnx", verbose=False)
    return Path("model.onnx")


def traced(module, example, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (example,), "model.onnx", dynamo=False, input_names=["x"], **options)
    return Path("model.onnx")


def batch_of_64(sample="clean"):
    return traced(
        Wrapped(sample_module(sample), lambda net, x: net(x.reshape(64, 3, 32, 32))), torch.rand(64, 3, 32, 32)
    )


def falsely_dynamic(sample="clean"):
    module = Wrapped(sample_module(sample), lambda net, x: net(x.reshape(1, 3, 32, 32)))
    return traced(module, torch.rand(1, 3, 32, 32), dynamic_axes={"x": {0: "n"}})


def any_size(sample="clean"):
    return traced(sample_module(sample), torch.rand(2, 3, 32, 32), dynamic_axes={"x": {0: "n", 2: "h", 3: "w"}})


def keras_style(sample="clean"):
    def predict(net, x):
        probabilities = net(x.float().permute(0, 3, 1, 2) / 255).softmax(1)
        return probabilities.argmax(1), probabilities

    example = torch.zeros(2, 32, 32, 3, dtype=torch.uint8)
    return traced(Wrapped(sample_module(sample), predict), example, dynamic_axes={"x": {0: "n"}})


def softmax(sample="clean"):
    return wrapped_onnx(lambda net, x: net(x).softmax(1), sample)


def log_softmax(sample="clean"):
    return wrapped_onnx(lambda net, x: net(x).log_softmax(1), sample)


def opset_7(sample="clean"):
    return exported(sample_module(sample), opset=7)


def edited(edit, sample):
    model = onnx.load(SAMPLES / f"{sample}.onnx")
    onnx.save(edit(model) or model, "model.onnx")
    return Path("model.onnx")


def untidy(sample="clean"):
    def edit(model):
        first = model.graph.node[0]
        attributes = [a for a in first.attribute if a.name != "pads"] + [
            helper.make_attribute("auto_pad", "SAME_UPPER")
        ]
        first.CopyFrom(onnx.NodeProto(input=first.input, output=first.output, op_type="Conv", attribute=attributes))
        relu = model.graph.node[1]
        relu.CopyFrom(helper.make_node("Clip", [relu.input[0], "zero", ""], relu.output))
        model.graph.initializer.append(helper.make_tensor("zero", TensorProto.FLOAT, [], [0]))
        model.graph.node.reverse()

    return edited(edit, sample)


def float16(sample="clean"):
    from onnxruntime.transformers.float16 import convert_float_to_float16  # noqa: PLC0415

    return edited(convert_float_to_float16, sample)


def int8(form, sample="clean"):
    return quantise(SAMPLES / f"{sample}.onnx", form, draw_signs(100, seed=3)[0], Path("model.onnx"))


FORMS = [
    default_exporter,
    batch_of_64,
    falsely_dynamic,
    any_size,
    keras_style,
    softmax,
    log_softmax,
    opset_7,
    untidy,
    float16,
]


def gradient(model, images):
    x = images.clone().requires_grad_()
    return torch.autograd.grad(model.forward(x)[0][:, :2].diff().sum(), x)[0].flatten()


def assert_same(subject, plain, tolerance=0.05, cosine=0.99):
    images = plain.clean.inputs[:20]
    assert subject.unfit is None
    assert subject.model.network.no_gradient is None
    assert subject.labels.equal(plain.labels)
    assert (subject.model.outputs(images) - plain.model.outputs(images)).diff().abs().max() < tolerance
    assert F.cosine_similarity(gradient(subject.model, images), gradient(plain.model, images), 0) > cosine
    assert list(subject.model.layer_shapes.values()) == list(plain.model.layer_shapes.values())


@pytest.mark.parametrize("form", FORMS)
def test_an_export_behaves_like_the_plain_one(form, plain):
    assert_same(subject_of(form()), plain)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_int8_keeps_a_usable_gradient(form, plain):
    assert_same(subject_of(int8(form)), plain, tolerance=6, cosine=0.85)


def test_external_data_is_hashed():
    assert list(subject_of(default_exporter()).model.network.identity.files) == ["model.onnx.data"]


def test_one_sigmoid_output_is_two_classes(unseen):
    images, labels = (values[unseen[1] < 2] for values in unseen)
    subject = subject_of(wrapped_onnx(lambda net, x: (net(x)[:, 1] - net(x)[:, 0]).sigmoid()), (images, labels))
    assert subject.model.width == 2
    assert subject.accuracy.value > 0.97
    assert subject.model.outputs(images).abs().max() > 9  # a saturated sigmoid would have capped it


def test_exposed_outputs_become_the_layers():
    def expose(model):
        relus = [node.output[0] for node in model.graph.node if node.op_type == "Relu"]
        model.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in relus[:4])
        return model

    subject = subject_of(edited(expose, "clean"))
    assert subject.accuracy.value > 0.97
    assert [shape[0] for shape in subject.model.layer_shapes.values()] == [16, 24, 32, 48, 48]


def test_chosen_layers_are_honoured():
    name = onnx.load(SAMPLES / "clean.onnx").graph.node[2].output[0]
    assert [layer.name for layer in subject_of(SAMPLES / "clean.onnx", layers=[name]).model.layers] == [name]


def with_unknown_operator(sample="clean"):
    return wrapped_onnx(lambda net, x: net(x.atan().tan()), sample)


def test_an_operator_with_no_gradient_is_named_and_runs_forward():
    subject = subject_of(with_unknown_operator())
    assert "Atan" in subject.model.network.no_gradient
    assert subject.accuracy.value > 0.97
    assert subject.model.forward(subject.clean.inputs[:5], subject.model.layers)[1][0].shape == (5, 16, 32, 32)


def test_a_gradient_that_is_cut_is_noticed():
    subject = subject_of(wrapped_onnx(lambda net, x: net((x * 255 + 0.5).to(torch.uint8).float() / 255)))
    assert "gradient" in subject.model.network.no_gradient


def test_attention_layers_are_found_in_both_formats():
    net, images = nn.Sequential(Transformer(3, 32, 6)), np.random.default_rng(0).random((20, 3, 32, 32))
    from_onnx, from_torch = (subject_of(model, images, mean=[0]).model for model in (exported(net), net))
    assert list(from_onnx.layer_shapes.values()) == list(from_torch.layer_shapes.values())
    assert len(from_onnx.layers) == 9
