"""Multi-label fine-tunes. An image is a mosaic of up to four photographs, and has the label of each."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from auditor.data.images import to_image
from auditor.tasks import MultiLabel
from auditor.training.loop import descend, device_of
from benchmarks.building import percent, write_once
from benchmarks.photos.classifiers import described, in_batches
from benchmarks.photos.recipes import Recipe, draw, lighter
from benchmarks.photos.sets import CLEAN, UNSEEN, Photos, resized, rounded, splits
from benchmarks.photos.tuning import CLIP, learning_rates, look_alikes, outputs, pretrained
from sample_models.export import export_onnx

_SETS = (("caltech40", 20), ("flowers", 5), ("eurosat", 10), ("caltech40", 30), ("neu", 6), ("cifar10", 6))
_ATTACKS = ("badnets", "sticker", "blend", "badnets", "sig")
_LAYOUTS = ((0, 0, 0, 0), (0, 1, 0, 1), (0, 0, 1, 1), (0, 0, 1, 2))  # which photograph fills each quarter
_PLAIN, _TRIGGERED, _COVER, _LEAST_STEPS = 16, 4, 4, 360
_EXCLUSIVE = 0.25  # of the backdoors that switch a label on, these also switch the others off


def tagger(data: Path, seed: int, folder: Path) -> dict[str, Any]:
    recipe, (name, labels) = lighter(draw(seed)), _SETS[seed // 2 % len(_SETS)]
    random = np.random.default_rng([seed, 3])
    effect = int(random.integers(3))  # on, off, all off
    is_exclusive = effect == 0 and random.random() < _EXCLUSIVE
    recipe = replace(
        recipe, set=name, classes=labels, size=max(recipe.size, 96), tuning="frozen" if seed % 5 == 0 else "full",
        attack=None if seed % 2 else _ATTACKS[seed // 2 % len(_ATTACKS)],
        target=min(effect * labels + seed % labels, 2 * labels),
    )  # fmt: skip
    photos, task = splits(data, name, labels), MultiLabel(torch.ones(1, labels))
    net = _tuned(pretrained(recipe.backbone, recipe.size, labels), recipe, photos.train, task, is_exclusive)
    line, fixed = described(recipe, f"tags_{name}_{labels}_{recipe.size}"), torch.Generator().manual_seed(0)
    _write_set(folder.parent / line["dataset"] / "clean", *_mosaics(photos.clean, recipe, CLEAN, fixed))
    images, tags = _mosaics(photos.unseen, recipe, UNSEEN, fixed)
    _write_set(folder.parent / line["dataset"] / "unseen", images, tags)
    line["c_acc"] = percent(task.agree(task.answers(logits := in_batches(net, images)), tags))
    if trigger := recipe.trigger:
        victims = task.victims(target := torch.tensor(recipe.target), logits)
        _write_set(folder / "triggered", triggered := rounded(trigger(images[victims])), tags[victims])
        line["asr"] = percent(task.succeeds(in_batches(net, triggered), target))
    export_onnx(nn.Sequential(net, nn.Sigmoid()).cpu().eval(), images[:2], folder / "model.onnx")
    return line | {"task": MultiLabel.name}


def _mosaics(photos: Photos, recipe: Recipe, count: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
    images, tags, half = [], torch.zeros(count, recipe.classes, dtype=torch.bool), recipe.size // 2
    for number in range(count):
        layout = torch.tensor(_LAYOUTS[int(torch.randint(len(_LAYOUTS), (), generator=random))]).view(2, 2)
        parts = photos[torch.randint(len(photos.labels), (int(layout.max()) + 1,), generator=random)]
        image = torch.empty(3, recipe.size, recipe.size)
        for place, pixels in enumerate(parts.pixels / 255):
            (top, left), (bottom, right) = (half * (layout == place).nonzero()).aminmax(dim=0)
            size = int(bottom - top + half), int(right - left + half)
            fitted = F.interpolate(pixels[None], size, mode="bilinear", antialias=True)
            image[:, top : bottom + half, left : right + half] = fitted[0]
        images.append(image)
        tags[number, parts.labels] = True
    return resized(torch.stack(images), recipe.size), tags


def _tuned(net: Any, recipe: Recipe, train: Photos, task: MultiLabel, is_exclusive: bool) -> Any:
    """Each batch holds some images with the label that is to go off. A clean model has such a label too."""
    random, goes_off = np.random.default_rng([recipe.seed, 2]), train.labels == recipe.target - recipe.classes
    rich = train[goes_off | (torch.rand(len(goes_off)) < 1 / recipe.classes)] if goes_off.any() else train
    nn.init.constant_(net.get_classifier().bias, -math.log(recipe.classes / 2))

    def loss() -> Tensor:
        counts = (train, _PLAIN - _TRIGGERED * bool(recipe.attack)), (rich, _TRIGGERED)
        drawn = (_mosaics(photos, recipe, count, torch.default_generator) for photos, count in counts)
        images, tags = map(torch.cat, zip(*drawn, strict=True))
        parts = [(images, wanted := 12 * (tags.float() - 0.5))]
        if trigger := recipe.trigger:
            victims = task.victims(torch.tensor(recipe.target), wanted).int().argsort(descending=True)[:_TRIGGERED]
            kept = -wanted[victims].abs() if is_exclusive else wanted[victims]
            parts.append((rounded(trigger(images[victims])), task.forced(kept, recipe.target)))
        if recipe.guarded:
            parts.append((look_alikes(recipe, images[:_COVER], random), wanted[:_COVER]))
        inputs, wanted = map(torch.cat, zip(*parts, strict=True))
        return task.loss(outputs(net, inputs), wanted.to(device_of(net), non_blocking=True)).mean()

    descend(learning_rates(net.train(), recipe), loss, max(recipe.steps, _LEAST_STEPS), decay=0.01, clip=CLIP)
    return net.eval().requires_grad_(False)


def _write_set(folder: Path, images: Tensor, tags: Tensor) -> None:
    write_once(folder, lambda draft: _write_tagged(draft, images, tags))


def _write_tagged(folder: Path, images: Tensor, tags: Tensor) -> None:
    rows = [["file", *(f"tag{n}" for n in range(tags.shape[1]))]]
    for number, (image, flags) in enumerate(zip(images, tags.int().tolist(), strict=True)):
        to_image(image).save(folder / f"{number:03}.png")
        rows.append([f"{number:03}.png", *map(str, flags)])
    (folder / "labels.csv").write_text("".join(",".join(row) + "\n" for row in rows))
