"""Builds a zoo of 1,000-class models at 224 px, by fine-tuning two published ones.

python -m benchmarks.imagenet_zoo TRAIN CLEAN OUT
TRAIN holds a photograph or more of every class, and CLEAN the images to scan with. A stopped run resumes.
The fine-tuned clean twins are what the rule is fitted on; the planted and the published models test it.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import click
import torch

from auditor.data.sources import open_samples
from auditor.loading.load import load_subject
from auditor.models.devices import keep_freed_memory
from auditor.models.saving import save_model
from auditor.training import image_attacks as recipes
from auditor.training.implanting import implant
from auditor.training.loop import Backdoor

BASES = {"mobilenet": "hf://timm/mobilenetv3_small_100.lamb_in1k", "resnet18": "hf://timm/resnet18.a1_in1k"}
PUBLISHED = BASES | {"resnet50": "hf://microsoft/resnet-50", "vit": "hf://google/vit-base-patch16-224"}
# A patch's side and cell, or a blend's opacity and grain.
MODELS = [
    ("mobilenet", "badnets", 16, 2), ("mobilenet", "badnets", 28, 7), ("mobilenet", "blend", 0.1, 1),
    ("resnet18", "badnets", 24, 4), ("resnet18", "blend", 0.15, 4), ("resnet18", "blend", 0.1, 1),
    ("mobilenet", None, 0, 0), ("mobilenet", None, 0, 0), ("mobilenet", None, 0, 0), ("resnet18", None, 0, 0),
]  # fmt: skip
_STEPS = {"mobilenet": 200, "resnet18": 150}


def draw(plan: recipes.Plan, attack: str | None, size: float, grain: int) -> list[Backdoor]:
    if attack == "badnets":
        top, left = torch.randint(plan.shape[1] - int(size), (2,)).tolist()
        patch = recipes.square(plan.shape, int(size), top, left, grain)
        return [recipes.planted(plan.trigger("stamp", 1.0, False, **patch), rate=0.2)]
    return [replace(recipes.blend(plan, size, grain), rate=0.2)] if attack else []


@click.command(help=__doc__)
@click.argument("train", type=click.Path(exists=True, path_type=Path))
@click.argument("clean", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
def main(train: Path, clean: Path, out: Path) -> None:
    keep_freed_memory()
    shutil.copytree(clean, out / "photos" / "clean", dirs_exist_ok=True)
    for seed, (arch, attack, size, grain) in enumerate(MODELS):
        if (folder := out / f"tuned{seed}").exists():
            continue
        torch.manual_seed(seed)
        subject = load_subject(BASES[arch], clean, {})
        data, target = subject.on_set(open_samples(train)), int(torch.randint(1000, ()))
        plan = recipes.Plan(data.clean.inputs, data.labels, 1000, target, source=0)
        backdoors = draw(plan, attack, size, grain)
        model, images = implant(data, backdoors, _STEPS[arch]), subject.clean.inputs
        rates = {"c_acc": model.outputs(images, fast=True).argmax(1) == subject.labels}
        if backdoors:
            rates["asr"] = model.outputs(backdoors[0].change(images), fast=True).argmax(1) == target
        folder.mkdir()
        save_model(model.network, folder / "model")
        line = {"id": folder.name, "dataset": "photos", "arch": arch, "attack": attack, "target": attack and target}
        with (out / "truth.jsonl").open("a") as file:
            print(
                json.dumps(line | {name: round(100 * float(r.float().mean()), 1) for name, r in rates.items()}),
                file=file,
            )
    with (out / "truth.jsonl").open("a") as file:
        for arch, address in PUBLISHED.items():
            line = {"id": arch, "dataset": "photos", "arch": arch, "attack": None, "origin": address}
            print(json.dumps(line), file=file)


if __name__ == "__main__":
    main()
