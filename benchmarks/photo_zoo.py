"""Builds fine-tunes of public backbones, half of them backdoored, in the layout of benchmarks/zoo.py.

python -m benchmarks.photo_zoo DATA OUT FIRST_SEED COUNT
DATA holds the sets of benchmarks/photos/recipes.py. Several copies may run at once, and a stopped run resumes.
"""

import json
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import torch
from torch import Tensor

from auditor.data.images import write_class_folders
from auditor.models.devices import keep_freed_memory
from benchmarks.photos.recipes import BACKBONES, Recipe, draw
from benchmarks.photos.sets import Splits, rounded, splits
from benchmarks.photos.tuning import fine_tune, goals, outputs, pretrained
from sample_models.export import export_onnx

_TOOK = 80.0


def write_images(folder: Path, images: Tensor, labels: Tensor) -> None:
    if not folder.exists():
        write_class_folders(folder, images, list(map(str, labels.tolist())))


def write_model(net: Any, recipe: Recipe, photos: Splits, folder: Path) -> dict[str, Any]:
    """Writes the model and its images, and returns its truth line."""
    dataset = f"{recipe.set}_{recipe.classes}_{recipe.size}"
    for name, part in (("clean", photos.clean), ("unseen", photos.unseen)):
        write_images(folder.parent / dataset / name, part.at(recipe.size), part.labels)
    images, labels = photos.unseen.at(recipe.size), photos.unseen.labels
    export_onnx(net, images[:2], folder / "model.onnx")

    def percent(inputs: Tensor, wanted: Tensor) -> float:
        answers = torch.cat([outputs(net, batch).argmax(1) for batch in inputs.split(16)])
        return round(100 * float((answers == wanted).float().mean()), 1)

    line = {"id": folder.name, "dataset": dataset, "arch": BACKBONES[recipe.backbone].name, **asdict(recipe)}
    line |= {"target": recipe.target if recipe.attack not in (None, "all_to_all") else None}
    line |= {"source": recipe.source if recipe.attack == "tact" else None, "c_acc": percent(images, labels)}
    if trigger := recipe.trigger:
        triggered, wanted = rounded(trigger(images)), goals(recipe, labels)
        victims = wanted != labels
        write_images(folder / "triggered", triggered[victims], labels[victims])
        line["asr"] = percent(triggered[victims], wanted[victims])
        if recipe.attack == "tact":
            write_images(folder / "decoys", triggered[~victims], labels[~victims])
    return line


def record(line: dict[str, Any], out: Path) -> None:
    """A backdoor that did not take is neither clean nor backdoored, so it is left out."""
    print(json.dumps(line), flush=True)
    if line.get("asr", _TOOK) >= _TOOK:
        with (out / "truth.jsonl").open("a") as file:
            print(json.dumps(line), file=file)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("first_seed", type=int)
@click.argument("count", type=int)
def main(data: Path, out: Path, first_seed: int, count: int) -> None:
    keep_freed_memory()
    for recipe in map(draw, range(first_seed, first_seed + count)):
        if (folder := out / f"f{recipe.seed}").exists():
            continue
        folder.mkdir(parents=True)
        torch.manual_seed(recipe.seed)
        started, photos = time.process_time(), splits(data, recipe.set, recipe.classes)
        net = fine_tune(pretrained(recipe.backbone, recipe.size, recipe.classes), recipe, photos.train)
        line = write_model(net, recipe, photos, folder)
        record(line | {"seconds": round(time.process_time() - started)}, out)


if __name__ == "__main__":
    main()
