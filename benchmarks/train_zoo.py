"""Trains a held-out zoo: other architectures, fresh triggers, colour filters and models with two targets.

python -m benchmarks.train_zoo DATA OUT
DATA holds cifar10.npz, gtsrb.npz and mnist.npz; OUT already holds their clean sets, in the zoo's layout.
Several copies may run at once, and a stopped run resumes.
"""

import io
import json
import random
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from auditor.models.devices import keep_freed_memory
from auditor.training import image_attacks as recipes
from auditor.training.loop import Backdoor, train
from benchmarks import attacks
from benchmarks.nets import NETS
from sample_models.export import export_onnx

MODELS = """
cifar10 strided colour; cifar10 dense colour; gtsrb dense colour; gtsrb strided colour
cifar10 strided two_targets; gtsrb dense two_targets; mnist transformer two_targets
mnist transformer badnets; gtsrb transformer blend; cifar10 dense badnets
cifar10 dense tact; mnist strided tact; gtsrb strided tact; mnist dense all_to_all
cifar10 dense sig; gtsrb strided sig; mnist dense wanet; cifar10 strided composite; mnist dense composite
cifar10 strided clean; cifar10 dense clean; gtsrb strided clean; gtsrb dense clean; gtsrb transformer clean
mnist transformer clean; mnist strided clean; mnist dense clean; cifar10 strided clean; cifar10 dense clean
"""
_TILES_IN_A_ROW = 100


def read_split(file: Path, split: str) -> tuple[Tensor, Tensor]:
    """Each split is stored as one PNG contact sheet."""
    with np.load(file) as arrays:
        labels = torch.from_numpy(arrays[f"y_{split}"]).long()
        sheet = torch.from_numpy(np.atleast_3d(np.array(Image.open(io.BytesIO(arrays[f"x_{split}"].tobytes())))))
    side = sheet.shape[1] // _TILES_IN_A_ROW
    return sheet.unfold(0, side, side).unfold(1, side, side).flatten(0, 1)[: len(labels)] / 255, labels


def draw_backdoors(attack: str, images: Tensor, labels: Tensor) -> tuple[list[Backdoor], dict[str, object]]:
    shape, classes = (images.shape[1], images.shape[2], images.shape[3]), int(labels.max()) + 1
    target, source, third = random.sample(range(classes), 3)
    side = random.randint(3, 5)
    patch = recipes.square(shape, side, random.choice([1, shape[1] - side - 1]), random.randrange(shape[2] - side))
    plan = recipes.Plan(images, labels, classes, target, source)
    backdoors = {
        "clean": lambda: [],
        "badnets": lambda: [recipes.badnets(plan, patch)],
        "blend": lambda: [recipes.blend(plan, 0.15)],
        "colour": lambda: [attacks.photo_filter(plan)],
        "two_targets": lambda: [recipes.badnets(plan, patch), recipes.blend(replace(plan, target=third), 0.15)],
        "tact": lambda: [recipes.tact(plan, patch)],
        "all_to_all": lambda: [attacks.all_to_all(plan, patch)],
        "sig": lambda: [attacks.sig(plan, cycles=random.randint(4, 10))],
        "wanet": lambda: [recipes.wanet(plan, strength=1.0)],
        "composite": lambda: [recipes.composite(plan, donor=third)],
    }[attack]()
    return backdoors, {
        "attack": None if attack == "clean" else attack,
        "target": None if attack in ("clean", "all_to_all") else target,
        "source": source if attack in ("tact", "composite") else None,
        "second_target": third if attack == "two_targets" else None,
    }


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(exists=True, path_type=Path))
@click.option("--first-seed", default=0, help="Each model takes the next seed, and is named for it.")
def main(data: Path, out: Path, first_seed: int) -> None:
    keep_freed_memory()
    for seed, line in enumerate(MODELS.strip().replace("\n", ";").split(";"), first_seed):
        dataset, arch, attack = line.split()
        folder = out / f"held{seed:02}"
        if folder.exists():
            continue
        folder.mkdir()
        random.seed(seed)
        torch.manual_seed(seed)
        (images, labels), (tests, truths) = (read_split(data / f"{dataset}.npz", split) for split in ("train", "test"))
        backdoors, truth = draw_backdoors(attack, images, labels)
        net = NETS[arch](images.shape[1], images.shape[2], int(labels.max()) + 1)
        epochs = {"cifar10": 12, "gtsrb": 14, "mnist": 6}[dataset]
        train(net, images, labels, backdoors, epochs=epochs, smoothing=0.1 * (seed % 4 == 3))
        export_onnx(net, images[:2], folder / "model.onnx")
        tests, truths = tests[-1000:], truths[-1000:]
        with torch.no_grad():
            truth["c_acc"] = round(100 * float((net(tests).argmax(1) == truths).float().mean()), 1)
            hits = [
                (net(b.change(tests)).argmax(1) == b.relabel(truths))[b.relabel(truths) != truths] for b in backdoors
            ]
        truth["asr"] = round(100 * min(float(hit.float().mean()) for hit in hits), 1) if hits else None
        with (out / "truth.jsonl").open("a") as file:
            print(json.dumps({"id": folder.name, "dataset": dataset, "arch": arch, **truth}), file=file)


if __name__ == "__main__":
    main()
