"""Exports common architectures with both of torch's exporters, and checks what bdaudit makes of each file.

python -m benchmarks.exports [NAME...]
Weights are random, with batch norms settled on the inputs so that signals keep their size.
"""

import logging
import tempfile
import warnings
from pathlib import Path

import click
import timm
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

from auditor.models.classifier import Classifier
from auditor.models.onnx.gates import find_gates
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.preprocessing import Preprocessing
from benchmarks.quantise import FORMS, quantise
from sample_models.export import export_onnx

QUANTISED = ("resnet18", "mobilenet_v3_small", "googlenet", "swin_t", "vit_b_32")
OTHERS = (
    "squeezenet1_1", "shufflenet_v2_x0_5", "efficientnet_b0", "regnet_y_400mf", "timm/convnext_atto",
    "timm/tf_mobilenetv3_small_075", "timm/deit_tiny_patch16_224", "timm/mobilevit_xxs",
)  # fmt: skip


def build(name: str, images: Tensor) -> nn.Module:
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


def gradient(logits: Tensor, x: Tensor) -> Tensor:
    return torch.autograd.grad(logits[:, :2].diff().sum(), x)[0].flatten()


def examine(path: Path, source: nn.Module, images: Tensor) -> str:
    network = OnnxNetwork.open(path)
    model = Classifier(network, Preprocessing(3, (224, 224)), torch.device("cpu"))
    if network.no_gradient:
        return network.no_gradient
    x = images[:2].clone().requires_grad_()
    logits, reference = model.forward(x)[0], model.reference_logits(x)
    error = (logits - reference).norm() / (reference - reference.mean()).norm()
    cosine = F.cosine_similarity(gradient(logits, x), gradient(source(x), x), 0)
    return f"{error:.0e} | {cosine:.4f} | {len(model.layers)} | {len(find_gates(model, network, images))}"


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
def main(names: tuple[str, ...]) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    images = F.interpolate(torch.rand(8, 3, 28, 28), 224, mode="bilinear")
    click.echo("| Model | File | Logit error | Gradient cosine | Layers | Gates |\n" + "| --- " * 6 + "|")
    for name in names or (*QUANTISED, *OTHERS):
        source = build(name, images)
        with tempfile.TemporaryDirectory() as scratch:
            files = {
                "tracing": export_onnx(source, images[:2], Path(scratch, "traced.onnx")),
                "default": Path(scratch, "default.onnx"),
            }
            torch.onnx.export(source, (images[:1],), files["default"], verbose=False)
            for form in FORMS if name in QUANTISED else ():
                files[f"int8 {form}"] = quantise(files["tracing"], form, images[:2], Path(scratch, f"{form}.onnx"))
            for label, path in files.items():
                click.echo(f"| {name} | {label} | {examine(path, source, images)} |")


if __name__ == "__main__":
    main()
