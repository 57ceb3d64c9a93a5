"""Exports models with the tools that people use, and checks what bdaudit makes of each file.

python -m benchmarks.exports torch [NAME...]
python -m benchmarks.exports keras PYTHON      # of an environment with tensorflow and tf2onnx
python -m benchmarks.exports optimum PYTHON    # of an environment with optimum-onnx[onnxruntime]
"""

import logging
import os
import shlex
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import click
import numpy as np
import timm
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

from auditor.models.network import Network
from auditor.models.onnx.gates import find_gates
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.onnx.runtime import onnxruntime
from auditor.models.opening import open_network
from auditor.models.places import locate
from auditor.models.preprocessing import Preprocessing
from auditor.models.sniffing import keras_command
from benchmarks.quantise import FORMS, quantise
from sample_models.export import export_onnx

QUANTISED = ("resnet18", "mobilenet_v3_small", "googlenet", "swin_t", "vit_b_32")
OTHERS = (
    "squeezenet1_1", "shufflenet_v2_x0_5", "efficientnet_b0", "regnet_y_400mf", "timm/convnext_atto",
    "timm/tf_mobilenetv3_small_075", "timm/deit_tiny_patch16_224", "timm/mobilevit_xxs",
)  # fmt: skip
# Each repository, with Optimum's task and its levels of optimisation.
OPTIMUM = (
    ("microsoft/resnet-50", "image-classification", ()),
    ("facebook/dinov2-small", "feature-extraction", ()),
    ("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification", ("O2", "O3")),
    ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "text-classification", ("O2",)),
)
TEXTS = ("A warm, clever film.", "It was far too long, and I left before the end.", ("Is it good?", "It is not."))
# It saves each model, with some inputs and what TensorFlow makes of them before any softmax.
KERAS_MODELS = """
import keras, numpy, tensorflow as tf
from keras import layers as L

def small(*front, side=32, channels=3):
    body = [L.Conv2D(8, 3, padding="same"), L.BatchNormalization(), L.ReLU(), L.MaxPooling2D(), L.Conv2D(16, 3, 2)]
    return keras.Sequential([keras.Input((side, side, channels)), *front, *body, L.Flatten(), L.Dense(6)])

keras.utils.set_random_seed(0)
options = dict(weights=None, input_shape=(96, 96, 3), classes=10, classifier_activation=None)
models = {
    "cnn.keras": small(L.Rescaling(2, -1)),
    "grey.h5": small(channels=1),
    "resizing.keras": small(L.Resizing(32, 32), L.Rescaling(2), side=128),
    "cropping.keras": small(L.CenterCrop(32, 32), side=40),
    "dense.h5": keras.Sequential([keras.Input((28, 28)), L.Flatten(), L.Dense(32, "relu"), L.Dense(10)]),
    "mobilenet_v2.h5": keras.applications.MobileNetV2(alpha=0.35, **options),
    "efficientnet_b0.keras": keras.applications.EfficientNetB0(**options),
}
for name, model in models.items():
    x = tf.random.uniform((4, *model.input_shape[1:]))
    for layer in model.layers:
        layer.momentum = 0.0
    model(x, training=True)
    with tf.GradientTape() as tape:
        tape.watch(x)
        logits = model(x)
        lead = logits[:, 1] - logits[:, 0]
    numpy.savez(name + ".npz", x=x, logits=logits, gradient=tape.gradient(lead, x))
    keras.Model(model.inputs[0], L.Softmax()(model.outputs[0])).save(name)
    if name == "cnn.keras":
        model.export("saved_model")
        open("cnn.tflite", "wb").write(tf.lite.TFLiteConverter.from_saved_model("saved_model").convert())
"""


def build(name: str, images: Tensor) -> nn.Module:
    """Its weights are random, with batch norms settled on the inputs so that signals keep their size."""
    if name.startswith("timm/"):
        module: nn.Module = timm.create_model(name.removeprefix("timm/"))
    else:
        module = torchvision.models.get_model(
            name, **({"aux_logits": False, "transform_input": True} if name == "googlenet" else {})
        )
    for part in module.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.momentum = 1.0
    for parameter in module.parameters():  # heads and biases start at zero, and the quantiser trips on equal tensors
        parameter.data += 0.005 * torch.randn_like(parameter)
    with torch.no_grad():
        module.train()(images)
    return module.eval()


def gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x)[:, :2].diff().sum(), x)[0]


def relative_error(found: Tensor, expected: Tensor) -> str:
    return f"{(found - expected).norm() / (expected - expected.mean()).norm():.0e}"


class _Feed:
    """All that the search for gates asks of a model, for inputs that are already preprocessed."""

    device, preprocessing = torch.device("cpu"), Preprocessing(3, (0, 0))


def examine(network: Network, x: Tensor, outputs: Tensor, slope: Tensor | None) -> str:
    """`outputs` and `slope` are the source model's own, for the first few of `x`."""
    assert isinstance(network, OnnxNetwork)
    few = x[: len(outputs)]
    reference, found = network.reference(few), network.run(few)[0]
    if network.no_gradient:
        return network.no_gradient
    cells = [relative_error(reference, outputs), relative_error(found, reference), "", str(len(network.layers)), ""]
    if slope is not None:
        cells[2] = (
            f"{F.cosine_similarity(gradient(lambda x: network.run(x)[0], few).flatten(), slope.flatten(), 0):.4f}"
        )
        cells[4] = str(len(find_gates(cast(Any, _Feed), network, x)))
    return " | ".join(cells)


def run(python: Path, command: str, folder: str) -> None:
    """In a shell where `python` is that one."""
    environment = os.environ | {"PATH": f"{python.absolute().parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise click.ClickException(done.stderr[-2000:])


@click.group(help=__doc__)
def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    click.echo("| Model | File | Error against the source | Error in torch | Gradient cosine | Layers | Gates |")
    click.echo("| --- " * 7 + "|")


@main.command("torch")
@click.argument("names", nargs=-1)
def from_torch(names: tuple[str, ...]) -> None:
    images = F.interpolate(torch.rand(8, 3, 28, 28), 224, mode="bilinear")
    for name in names or (*QUANTISED, *OTHERS):
        source = build(name, images)
        outputs, slope = source(images[:2]), gradient(source, images[:2])
        with tempfile.TemporaryDirectory() as scratch:
            files = {
                "tracing": export_onnx(source, images[:2], Path(scratch, "traced.onnx")),
                "default": Path(scratch, "default.onnx"),
            }
            torch.onnx.export(source, (images[:1],), files["default"], verbose=False)
            files["optimised"] = optimised(files["tracing"], "ALL", Path(scratch, "optimised.onnx"))
            for form in FORMS if name in QUANTISED else ():
                files[f"int8 {form}"] = quantise(files["tracing"], form, images[:2], Path(scratch, f"{form}.onnx"))
            for label, path in files.items():
                click.echo(f"| {name} | {label} | {examine(open_network(path), images, outputs, slope)} |")


def optimised(source: Path, level: str, path: Path) -> Path:
    """As onnxruntime saves it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return path


@main.command("keras")
@click.argument("python", type=Path)
def from_keras(python: Path) -> None:
    """Each file is converted by the command that bdaudit gives when it refuses that file."""
    with tempfile.TemporaryDirectory() as scratch:
        run(python, shlex.join(["python", "-c", KERAS_MODELS]), scratch)
        conversions = [(file.stem, file.stem, keras_command(file.stem)) for file in Path(scratch).glob("*.npz")]
        conversions.append(("cnn.keras", "lite", "python -m tf2onnx.convert --tflite cnn.tflite --output lite.onnx"))
        for model, file, command in sorted(conversions):
            run(python, command, scratch)
            stored = {name: torch.from_numpy(array) for name, array in np.load(Path(scratch, f"{model}.npz")).items()}
            x, slope = (stored[name].reshape(*stored[name].shape[:3], -1).movedim(3, 1) for name in ("x", "gradient"))
            network = open_network(Path(scratch, f"{file}.onnx"))
            size = "x".join(map(str, network.hints.size or ()))
            form = "TensorFlow Lite" if file == "lite" else "Keras"
            click.echo(f"| {model} at {size} | {form} | {examine(network, x, stored['logits'], slope)} |")


@main.command("optimum")
@click.argument("python", type=Path)
def from_optimum(python: Path) -> None:
    for repository, task, levels in OPTIMUM:
        folder = locate(f"hf://{repository}")[0]
        source = open_network(folder)
        if source.tokenising:
            x, slope = torch.stack([source.tokenising(text) for text in TEXTS])[:, :24].long(), None
        else:
            x = F.interpolate(torch.randn(4, 3, 28, 28), 224, mode="bilinear")
            slope = gradient(source.reference, x)
        for level in (None, *levels):
            options = ["--task", task, "--library-name", "transformers", *(["--optimize", level] if level else [])]
            with tempfile.TemporaryDirectory() as scratch:
                run(python, shlex.join(["optimum-cli", "export", "onnx", "-m", str(folder), *options, "out"]), scratch)
                row = examine(open_network(Path(scratch, "out")), x, source.reference(x), slope)
                click.echo(f"| {repository} | {level or 'plain'} | {row} |")


if __name__ == "__main__":
    main()
