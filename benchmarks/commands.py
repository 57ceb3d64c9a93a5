"""Times each command on backbones with a five-class head, through the command line or the API.

python -m benchmarks.commands DATA [--family NAME]... [--side PX]... [--form onnx]... [--command scan]... [--via cli]...
Every combination of the options is run. DATA holds flowers.zip. Each time is also given in plain fp32 forward passes
of the same model, timed in the same run.
"""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import click
import torch
import torch.nn.functional as F
from timm.models._hub import save_for_hf
from torchvision.transforms.functional import to_pil_image

import auditor
from auditor.models.features import ridge
from benchmarks.building import write_images
from benchmarks.photos.recipes import BACKBONES
from benchmarks.photos.sets import splits
from benchmarks.photos.tuning import normalised, pretrained
from benchmarks.quantise import quantise
from benchmarks.speed import seconds, seconds_each
from sample_models.export import export_onnx

_CLASSES, _LEAD, _BATCH = 5, 8.0, 16
_FORMS, _COMMANDS = ("onnx", "int8", "pytorch"), ("scan", "compare", "screen", "repair", "plant")


@torch.no_grad()
def prepare(data: Path, family: str, side: int, form: str, folder: Path) -> float:
    """Writes a clean set, a model, its first version and a trigger. Returns the seconds of one plain pass."""
    photos = splits(data, "flowers", _CLASSES).clean
    net, images = pretrained(family, side, _CLASSES).cpu().eval().requires_grad_(False), photos.at(side)
    inputs, head = normalised(net, images), net.get_classifier()
    features = torch.cat([net.forward_head(net.forward_features(x), pre_logits=True) for x in inputs.split(_BATCH)])
    wanted = _LEAD * F.one_hot(photos.labels).float()
    for name, penalty in (("first", 2.0), ("model", 1.0)):
        weight, bias = ridge(features, wanted - wanted.mean(0), penalty)
        head.load_state_dict({"weight": weight.T, "bias": bias})
        if form == "pytorch":
            net.pretrained_cfg |= {"input_size": (3, side, side), "crop_pct": 1.0, "num_classes": _CLASSES}
            sized = {"img_size": side} if family in ("vit", "swin") else None
            save_for_hf(net, str(folder / name), model_args=sized, safe_serialization=True)
        else:
            export_onnx(net, images[:2], folder / f"{name}.onnx")
        if form == "int8":
            quantise(folder / f"{name}.onnx", "QDQ", inputs[:_BATCH], folder / f"{name}.onnx")
    write_images(folder / "clean", images, photos.labels)
    to_pil_image(torch.rand(3, 3, 3).round()).resize((side // 8, side // 8), 0).save(folder / "patch.png")
    return seconds_each(partial(net, inputs[:_BATCH]), _BATCH, 1)


def run(command: str, interface: str, suffix: str, folder: Path) -> None:
    """Exit code 1 is a finding, or a repair or an attack that fell short. Each has done its whole work."""
    model, clean, output = folder / f"model{suffix}", folder / "clean", folder / f"{command}-{interface}{suffix}"
    patch = {"trigger": folder / "patch.png", "target": 0, "at": (0, 0) if interface == "api" else "0,0"}
    calls: dict[str, tuple[str, dict[str, Any]]] = {
        "scan": ("scan", {"clean": clean}),
        "compare": ("scan", {"clean": clean, "base": folder / f"first{suffix}"}),
        "screen": ("screen", {"inputs": clean, "clean": clean}),
        "repair": ("repair", {"clean": clean, "output": output, **patch}),
        "plant": ("plant", {"data": clean, "output": output, "attack": "badnets", "target": 0}),
    }
    name, arguments = calls[command]
    if interface == "api":
        result = getattr(auditor, name)(model, **arguments)
        list(result if name == "screen" else ())
        return
    words = [str(value) if key == "inputs" else f"--{key}={value}" for key, value in arguments.items()]
    done = subprocess.run(
        [sys.executable, "-m", "auditor", name, model, *words], cwd=folder, capture_output=True, check=False
    )
    if done.returncode not in (0, 1):
        raise click.ClickException(f"{command}: {(done.stdout + done.stderr).decode()}")


def _several(name: str, choices: Sequence[str], default: str) -> Any:
    return click.option(f"--{name}", multiple=True, type=click.Choice(choices), default=[default])


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@_several("family", list(BACKBONES), "mobilenet_large")
@click.option("--side", "sides", multiple=True, default=[96])
@_several("form", _FORMS, "onnx")
@_several("command", _COMMANDS, "scan")
@_several("via", ("cli", "api"), "cli")
def main(data: Path, sides: tuple[int, ...], **choices: tuple[str, ...]) -> None:
    for family, side, form in product(choices["family"], sides, choices["form"]):
        with tempfile.TemporaryDirectory() as scratch:
            plain = prepare(data, family, side, form, Path(scratch))
            for command, interface in product(choices["command"], choices["via"]):
                taken = seconds(partial(run, command, interface, ".onnx" * (form != "pytorch"), Path(scratch)))
                click.echo(f"{family}, {side} px, {form}, {command}, {interface}: {taken:.0f} s, {taken / plain:,.0f}")


if __name__ == "__main__":
    main()
