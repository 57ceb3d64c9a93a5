import json
import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import pytest
import torch
from onnx import TensorProto, helper
from torch import nn

from auditor import InputError
from auditor.core import limits
from auditor.models.opening import open_network
from tests.support import SAMPLES, exported, subject_of, wrapped_onnx


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        ((SAMPLES / "clean.onnx").read_bytes()[:5000], "cut off"),
        (b"PK\x03\x04 and no more", "cut off"),
        (b"\x89HDF\r\n\x1a\n", "Keras"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"\x14\0\0\0ORTM", r"onnxruntime's own \.ort format"),
        (bytes(257) + b"ustar", "a tar archive"),
        (onnx.ModelProto(graph=onnx.load(SAMPLES / "clean.onnx").graph).SerializeToString(), "states no opset"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_something_else_under_a_models_name(content, message):
    Path("model.onnx").write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_network("model.onnx")


def test_a_keras_archive_is_given_the_command_that_converts_it():
    with zipfile.ZipFile("my model.keras", "w") as archive:
        archive.writestr("model.weights.h5", b"")
    with pytest.raises(InputError, match="a Keras model") as refusal:
        open_network("my model.keras")
    words = shlex.split(str(refusal.value).partition("tf2onnx: ")[2])
    assert words[3:6] == ["./my model.keras", "./my model.keras.saved", "&&"] and words[-1] == "./my model.keras.onnx"


def test_a_checkpoint_that_is_a_zip_bomb(monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 1000)
    with zipfile.ZipFile("model.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data.pkl", bytes(10**6))
    with pytest.raises(InputError, match="unpacks to"):
        open_network("model.pt")


def with_external_data(location):
    Path("folder").mkdir()
    model = onnx.load(SAMPLES / "clean.onnx")
    tensor = model.graph.initializer[0]
    Path("secret").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    Path("folder/model.onnx").write_bytes(model.SerializeToString())
    return "folder/model.onnx"


@pytest.mark.parametrize("way", ["climb", "absolute", "symlink", "hard link"])
def test_external_data_stays_in_the_folder(way):
    path = with_external_data({"climb": "../secret", "absolute": str(Path("secret").resolve())}.get(way, "data"))
    if way == "symlink":
        Path("folder/data").symlink_to("../secret")
    if way == "hard link":
        os.link("secret", "folder/data")
    with pytest.raises(InputError, match="outside the model's folder"):
        open_network(path)


def test_missing_external_data_is_named():
    with pytest.raises(InputError, match=r"'weights\.bin' is missing"):
        open_network(with_external_data("weights.bin"))


def with_nodes(*nodes, functions=(), **constants):
    """The clean sample, with the sum of the value "extra" added to its logits."""
    model = onnx.load(SAMPLES / "clean.onnx")
    model.graph.node[-1].output[0] = "plain"
    total = helper.make_node("ReduceSum", ["extra"], ["total"], keepdims=0)
    model.graph.node.extend([*nodes, total, helper.make_node("Add", ["plain", "total"], ["logits"])])
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(torch.tensor(v).numpy(), name) for name, v in constants.items()
    )
    model.functions.extend(functions)
    model.opset_import.append(helper.make_opsetid("local", 1))
    Path("model.onnx").write_bytes(model.SerializeToString())
    return "model.onnx"


@pytest.mark.parametrize("source", ["constant", "image", "unknown operator"])
def test_a_model_that_asks_for_terabytes(source):
    nodes = {
        "constant": [helper.make_node("ConstantOfShape", ["shape"], ["extra"])],
        "image": [helper.make_node("Tile", ["pixels", "shape"], ["extra"])],
        "unknown operator": [
            helper.make_node("ConstantOfShape", ["shape"], ["big"]),
            helper.make_node("Atan", ["big"], ["extra"]),
        ],
    }
    with pytest.raises(InputError, match=r"limit|does not run"):
        subject_of(with_nodes(*nodes[source], shape=[1000] * 4))


def test_a_model_that_loops_for_ever(monkeypatch):
    monkeypatch.setattr(limits, "RUNTIME_SECONDS", 1)

    def values(*names):
        kinds = {"i": TensorProto.INT64, "g": TensorProto.BOOL, "v": TensorProto.FLOAT}
        return [helper.make_tensor_value_info(name, kinds[name[0]], []) for name in names]

    steps = [helper.make_node("Identity", ["go"], ["go2"]), helper.make_node("Neg", ["v"], ["v2"])]
    body = helper.make_graph(steps, "body", values("i", "go", "v"), values("go2", "v2"))
    with pytest.raises(InputError, match="ran for more than"):
        subject_of(with_nodes(helper.make_node("Loop", ["", "yes", "one"], ["extra"], body=body), yes=True, one=1.0))


def test_functions_that_unfold_to_millions_of_nodes():
    def function(level):
        calls = [
            helper.make_node(
                f"f{level - 1}" if level else "Neg", [f"v{n}"], [f"v{n + 1}"], domain="local" if level else ""
            )
            for n in range(30)
        ]
        return helper.make_function(
            "local", f"f{level}", ["v0"], ["v30"], calls, [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
        )

    call = helper.make_node("f5", ["pixels"], ["extra"], domain="local")
    with pytest.raises(InputError, match="more than 100,000 nodes"):
        open_network(with_nodes(call, functions=[function(level) for level in range(6)]))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Conv2d(3, 5, 1), "a segmenter"),
        (nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.Upsample(scale_factor=4)), "a segmenter"),
        (nn.Conv2d(3, 125, 16, 16), "a detector"),
        (nn.Sequential(nn.Conv2d(3, 85, 8, 8), nn.Flatten(2)), "a detector"),
    ],
)
def test_a_model_that_is_not_a_classifier(module, message):
    for source in (module, exported(module)):
        with pytest.raises(InputError, match=f"not a classifier.*{message}"):
            open_network(source)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda net, x: net(x) * torch.nan, "NaN"),
        (lambda net, x: net(x) * 0 + torch.arange(6), "class 5 to every"),
        (lambda net, x: net(x)[:, :4], "cannot be matched"),
    ],
)
def test_a_model_that_cannot_be_judged(function, message):
    assert message in subject_of(wrapped_onnx(function)).unfit


def test_damaged_files_give_a_model_or_a_refusal_under_a_cap_on_memory_and_time():
    environment = os.environ | {"PYTHONPATH": str(SAMPLES.parent), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.models.fuzzing", "0", "600"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240, check=False)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert sum(outcomes.values()) == 600 and min(outcomes["runs"], outcomes["refused"]) > 50
