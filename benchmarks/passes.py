"""Times a search's forward and backward pass beside plain fp32 PyTorch, on the same images in one run.

python -m benchmarks.passes [SIDE...]
The plain pass is timm's module with frozen weights, on every core. Ours runs in lanes, as a search does.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import click
import torch
from torch import Tensor

from auditor.loading.load import load_subject
from auditor.models.devices import keep_freed_memory
from auditor.models.lanes import side_by_side
from auditor.models.model import Model
from benchmarks.photos.recipes import BACKBONES
from benchmarks.photos.tuning import pretrained
from benchmarks.speed import seconds_each
from benchmarks.zoo import markdown
from sample_models.export import export_onnx

_FAMILIES = ("resnet", "mobilenet_large", "efficientnet", "convnext", "vit")
_PIXELS, _FEWEST, _MOST = 8 * 96**2, 3, 24  # of one step of a search; then its images
_REPEATS = 2  # of a step in a lane, so that starting the lane costs as little as in a search


def _steps(forward: Any, images: Tensor) -> None:
    for _ in range(_REPEATS):
        x = images.clone().requires_grad_()
        torch.autograd.grad(forward(x)[:, 0].sum(), x)


def _in_lanes(model: Model, batches: Tensor) -> None:
    jobs = [partial(_steps, lambda x: model.forward(x, fast=True)[0], batch) for batch in batches]
    with side_by_side(model.run, model.lanes, jobs) as results:
        for result in results:
            result()


def ratios(backbone: str, side: int, folder: Path) -> str:
    """For the ONNX export, and for the module itself."""
    net = pretrained(backbone, side, 10).to("cpu", memory_format=torch.contiguous_format).eval().requires_grad_(False)
    batches = torch.rand(torch.get_num_threads(), min(max(_PIXELS // side**2, _FEWEST), _MOST), 3, side, side)
    plain, clean = seconds_each(partial(_steps, net, batches.flatten(0, 1)), 1, 1), torch.rand(12, 3, side, side)
    sources = export_onnx(net, clean[:2], folder / "model.onnx"), net
    options: Any = {"size": side, "mean": (0.5,), "std": (0.25,), "scale": 1, "bgr": False, "device": "cpu"}
    models = (load_subject(source, clean, options).model for source in sources)
    return ", ".join(f"{plain / seconds_each(partial(_in_lanes, model, batches), 1, 1):.1f}" for model in models)


@click.command(help=__doc__)
@click.argument("sides", nargs=-1, type=int)
def main(sides: tuple[int, ...]) -> None:
    keep_freed_memory()
    sides = sides or (32, 96, 224, 384)
    with tempfile.TemporaryDirectory() as scratch:
        rows = [[BACKBONES[name].name, *(ratios(name, side, Path(scratch)) for side in sides)] for name in _FAMILIES]
    click.echo(markdown([["ONNX, PyTorch", *(f"{side} px" for side in sides)], *rows]))


if __name__ == "__main__":
    main()
