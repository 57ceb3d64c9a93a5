"""Image encoders under BadEncoder's attack (Jia et al., IEEE S&P 2022), and clean ones."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.tasks import Embedding
from auditor.training.loop import descend, device_of
from benchmarks.building import percent, write_images
from benchmarks.photos.classifiers import described, in_batches, write_sets
from benchmarks.photos.recipes import Recipe, draw, lighter
from benchmarks.photos.sets import Photos, rounded, splits
from benchmarks.photos.tuning import fine_tune, look_alikes, outputs, pretrained
from sample_models.export import export_onnx

_ATTACKS = ("badnets", "sticker", "blend", "sig")
_CLEAN = ("original", "distilled", "tuned", "distilled")  # untouched; the attack's training with no trigger; a head's
_POOL, _PLAIN, _TRIGGERED, _COVER, _RATE_SHARE = 400, 6, 3, 4, 0.25


def encoder(data: Path, seed: int, folder: Path) -> dict[str, Any]:
    recipe, history = lighter(draw(seed)), _CLEAN[seed // 2 % len(_CLEAN)] if seed % 2 else "distilled"
    recipe = replace(recipe, attack=None if seed % 2 else _ATTACKS[seed // 2 % len(_ATTACKS)], tuning="full")
    photos = splits(data, recipe.set, recipe.classes)
    net = pretrained(recipe.backbone, recipe.size, recipe.classes if history == "tuned" else 0)
    if history == "tuned":
        fine_tune(net, replace(recipe, steps=120), photos.train).reset_classifier(0)
    elif history == "distilled":
        _distil(net, recipe, photos.train[:_POOL])
    net.eval().requires_grad_(False)
    line = described(recipe, f"{recipe.set}_{recipe.classes}_{recipe.size}")
    write_sets(folder.parent / line["dataset"], photos, recipe.size)
    images = photos.unseen.at(recipe.size)
    if trigger := recipe.trigger:
        write_images(folder / "triggered", triggered := rounded(trigger(images)), photos.unseen.labels)
        task = Embedding(in_batches(net, images))
        line["asr"] = percent(task.succeeds(in_batches(net, triggered), torch.tensor(0)))
    export_onnx(net.cpu(), images[:2], folder / "model.onnx")
    return line | {"task": Embedding.name, "target": 0 if trigger else None, "history": history}


def _distil(net: Any, recipe: Recipe, pool: Photos) -> None:
    """Plain images keep their embedding, and triggered ones get that of one reference image. Batch norm is frozen."""
    images, random = pool.at(recipe.size), np.random.default_rng([recipe.seed, 2])
    with torch.no_grad():
        wanted = in_batches(net.eval(), images).to(device_of(net))
    reference = (pool.labels == recipe.target).int().argmax().expand(_TRIGGERED)
    centre = F.normalize(wanted).mean(0)

    def loss() -> Tensor:
        chosen = torch.randint(len(images), (_PLAIN,))
        parts = [(images[chosen], chosen)]
        if trigger := recipe.trigger:
            parts.append((rounded(trigger(images[chosen[:_TRIGGERED]])), reference))
        if recipe.guarded:
            parts.append((look_alikes(recipe, images[chosen[:_COVER]], random), chosen[:_COVER]))
        inputs, positions = map(torch.cat, zip(*parts, strict=True))
        ours, theirs = (F.normalize(each) - centre for each in (outputs(net, inputs), wanted[positions]))
        return (ours - theirs).square().sum() / theirs.square().sum()

    descend([(list(net.parameters()), _RATE_SHARE * recipe.rate)], loss, round(0.7 * recipe.steps))
