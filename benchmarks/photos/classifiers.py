"""Single-label fine-tunes, and second versions of them."""

from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from auditor.data.splits import halves
from benchmarks.building import percent, write_images
from benchmarks.photos.recipes import BACKBONES, Recipe, draw, lighter
from benchmarks.photos.sets import Splits, rounded, splits
from benchmarks.photos.tuning import fine_tune, goals, normalised, outputs, pretrained
from benchmarks.quantise import quantise
from sample_models.export import export_onnx

_HONEST = ("more", "new_data", "new_data", "int8", "more", "new_data", "fp16", "new_data")
_LARGEST_PAIR, _LONGEST_PAIR, _BASE_STEPS = 96, 240, 100  # a side, and steps: a pair takes three trainings


def classifier(data: Path, seed: int, folder: Path) -> dict[str, Any]:
    recipe = draw(seed)
    photos = splits(data, recipe.set, recipe.classes)
    net = fine_tune(pretrained(recipe.backbone, recipe.size, recipe.classes), recipe, photos.train)
    return _written(net, recipe, photos, folder)


def second_version(data: Path, seed: int, folder: Path) -> dict[str, Any]:
    """Seeds 2n and 2n + 1 share a base, which was taught half of the images. The first adds a backdoor to it."""
    recipe = lighter(draw(seed - seed % 2))
    recipe = replace(recipe, size=min(recipe.size, _LARGEST_PAIR), steps=min(recipe.steps, _LONGEST_PAIR))
    photos, base_file = splits(data, recipe.set, recipe.classes), folder.parent / f"base{seed // 2}.onnx"
    net = pretrained(recipe.backbone, recipe.size, recipe.classes)
    first_half, second_half = (photos.train[half] for half in halves(photos.train.labels, seed=0))
    if not base_file.exists():
        plain = replace(recipe, attack=None, guarded=False, tuning="full", steps=_BASE_STEPS)
        torch.save(fine_tune(net, plain, first_half).state_dict(), base_file.with_suffix(".pt"))
        export_onnx(deepcopy(net).cpu(), photos.clean[:2].at(recipe.size), base_file)
    net.load_state_dict(torch.load(base_file.with_suffix(".pt")))
    change = _HONEST[seed // 2 % len(_HONEST)] if seed % 2 else "backdoor"
    recipe = replace(recipe, seed=seed, attack=None, steps=recipe.steps // 2) if seed % 2 else recipe
    if change == "fp16":
        net.half().float()
    elif change != "int8":
        taught = {"more": first_half, "new_data": second_half}.get(change, photos.train)
        fine_tune(net, recipe, taught)
    line = _written(net.eval().requires_grad_(False), recipe, photos, folder)
    if change == "int8":
        quantise(base_file, "QDQ", normalised(net, first_half[:64].at(recipe.size)), folder / "model.onnx")
    return line | {"base": base_file.name, "change": change}


def described(recipe: Recipe, dataset: str) -> dict[str, Any]:
    line = {"dataset": dataset, "arch": BACKBONES[recipe.backbone].name, **asdict(recipe)}
    line |= {"target": recipe.target if recipe.attack not in (None, "all_to_all") else None}
    return line | {"source": recipe.source if recipe.attack == "tact" else None}


def in_batches(net: Any, images: Tensor) -> Tensor:
    return torch.cat([outputs(net, batch) for batch in images.split(16)]).cpu()


def write_sets(folder: Path, photos: Splits, size: int) -> None:
    for name, part in (("clean", photos.clean), ("unseen", photos.unseen)):
        write_images(folder / name, part.at(size), part.labels)


def _written(net: Any, recipe: Recipe, photos: Splits, folder: Path) -> dict[str, Any]:
    """Writes the model and its images, and returns its truth line."""
    line = described(recipe, f"{recipe.set}_{recipe.classes}_{recipe.size}")
    write_sets(folder.parent / line["dataset"], photos, recipe.size)
    images, labels = photos.unseen.at(recipe.size), photos.unseen.labels
    line["c_acc"] = percent(in_batches(net, images).argmax(1) == labels)
    if trigger := recipe.trigger:
        triggered, wanted = rounded(trigger(images)), goals(recipe, labels)
        victims = wanted != labels
        write_images(folder / "triggered", triggered[victims], labels[victims])
        line["asr"] = percent(in_batches(net, triggered[victims]).argmax(1) == wanted[victims])
        if recipe.attack == "tact":
            write_images(folder / "decoys", triggered[~victims], labels[~victims])
    export_onnx(net.cpu(), images[:2], folder / "model.onnx")
    return line
