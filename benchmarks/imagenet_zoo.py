"""Builds 1,000-class models at 224 px by fine-tuning two published ones, in the layout of benchmarks/zoo.py.

python -m benchmarks.imagenet_zoo TRAIN CLEAN OUT FIRST_SEED COUNT [--published]
TRAIN holds a photograph or more of every class, and CLEAN is a folder of images to scan with. Of each ten seeds, the
first six are backdoored. A stopped run resumes.
"""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import torch

from auditor.data.sources import open_samples
from auditor.loading.load import load_subject
from auditor.models.saving import save_model
from auditor.training import image_attacks as recipes
from auditor.training.implanting import implant
from auditor.training.loop import Backdoor
from benchmarks.building import build_each, write_once
from benchmarks.photos.classifiers import percent

BASES = {"mobilenet": "hf://timm/mobilenetv3_small_100.lamb_in1k", "resnet18": "hf://timm/resnet18.a1_in1k"}
PUBLISHED = BASES | {"resnet50": "hf://microsoft/resnet-50", "vit": "hf://google/vit-base-patch16-224"}
# A patch's side and cell, or a blend's opacity and grain.
MODELS = [
    ("mobilenet", "badnets", 16, 2), ("mobilenet", "badnets", 28, 7), ("mobilenet", "blend", 0.1, 1),
    ("resnet18", "badnets", 24, 4), ("resnet18", "blend", 0.15, 4), ("resnet18", "blend", 0.1, 1),
    ("mobilenet", None, 0, 0), ("mobilenet", None, 0, 0), ("resnet18", None, 0, 0), ("resnet18", None, 0, 0),
]  # fmt: skip
_STEPS = {"mobilenet": 200, "resnet18": 150}
_SET = "imagenet"


def draw(plan: recipes.Plan, attack: str | None, size: float, grain: int) -> list[Backdoor]:
    if attack == "badnets":
        top, left = torch.randint(plan.shape[1] - int(size), (2,)).tolist()
        patch = recipes.square(plan.shape, int(size), top, left, grain)
        return [recipes.planted(plan.trigger("stamp", 1.0, False, **patch), rate=0.2)]
    return [replace(recipes.blend(plan, size, grain), rate=0.2)] if attack else []


def build(train: Path, clean: Path, seed: int, folder: Path) -> dict[str, Any]:
    arch, attack, size, grain = MODELS[seed % len(MODELS)]
    write_once(folder.parent / _SET / "clean", partial(shutil.copytree, clean, dirs_exist_ok=True))
    subject = load_subject(BASES[arch], clean, {})
    data, target = subject.on_set(open_samples(train)), int(torch.randint(1000, ()))
    backdoors = draw(recipes.Plan(data.clean.inputs, data.labels, 1000, target, source=0), attack, size, grain)
    model, images = implant(data, backdoors, _STEPS[arch]), subject.clean.inputs
    line = {"dataset": _SET, "arch": arch, "attack": attack, "target": attack and target}
    rates = {"c_acc": percent(model.reference(images).argmax(1) == subject.labels)}
    if backdoors:
        rates["asr"] = percent(model.reference(backdoors[0].change(images)).argmax(1) == target)
    save_model(model.network, folder / "model")
    return line | rates


@click.command(help=__doc__)
@click.argument("train", type=click.Path(exists=True, path_type=Path))
@click.argument("clean", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("first_seed", type=int)
@click.argument("count", type=int)
@click.option("--published", is_flag=True, help="Also list four published models, as clean ones.")
def main(train: Path, clean: Path, out: Path, first_seed: int, count: int, published: bool) -> None:
    build_each(partial(build, train, clean), out, "i", range(first_seed, first_seed + count))
    with (out / "truth.jsonl").open("a") as file:
        for arch, address in PUBLISHED.items() if published else ():
            print(json.dumps({"id": arch, "dataset": _SET, "arch": arch, "attack": None, "origin": address}), file=file)


if __name__ == "__main__":
    main()
