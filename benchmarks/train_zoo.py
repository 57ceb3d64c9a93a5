"""Trains classifiers of 28 to 32 px from scratch, two in five of them clean, in the layout of benchmarks/zoo.py.

python -m benchmarks.train_zoo DATA OUT FIRST_SEED COUNT
DATA holds cifar10.npz, gtsrb.npz and mnist.npz. Several copies may run at once, and a stopped run resumes.
"""

import random
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from torch import Tensor

from auditor.data.splits import interleaved
from auditor.models.devices import choose_device
from auditor.training import image_attacks as recipes
from auditor.training.loop import Backdoor, train
from benchmarks import attacks
from benchmarks.building import build_each, percent, write_images
from benchmarks.nets import NETS
from benchmarks.photos.sets import Photos, find_set, read_contact_sheet, rounded
from benchmarks.photos.triggers import photo_filter
from sample_models.export import export_onnx
from sample_models.signs import draw_signs

# The kinds that are hardest to find come up most often.
_ATTACKS = """
filter tact badnets ssdt wanet filter blend iad tact filter composite sig
filter ssdt badnets all_to_all tact adaptive_blend filter feature wanet two_targets
""".split()  # noqa: SIM905
_DATASETS, _EPOCHS = (
    ("cifar10", "cifar10", "cifar10", "gtsrb", "gtsrb", "signs", "signs", "mnist"),
    {"cifar10": 10, "gtsrb": 9, "signs": 12, "mnist": 4},
)
_SLOW_TO_LEARN = {"tact": 1.3, "ssdt": 1.5, "wanet": 1.3, "iad": 1.3}
_CLEAN, _UNSEEN, _LATE = 200, 500, 0.35
_SIGNS = {"train": (3000, 100), "test": (_CLEAN + _UNSEEN, 101)}  # how many are drawn, and from which seed


def draw_backdoors(attack: str | None, plan: recipes.Plan, third: int) -> list[Backdoor]:
    side = random.randint(3, 5)
    top, left = (random.choice([1, length - side - 1, random.randrange(length - side)]) for length in plan.shape[1:])
    patch = recipes.square(plan.shape, side, top, left)
    graded = photo_filter(np.random.default_rng(random.getrandbits(32)), plan.shape[1])
    return {
        None: lambda: [],
        "badnets": lambda: [recipes.badnets(plan, patch)],
        "blend": lambda: [recipes.blend(plan, random.uniform(0.1, 0.2), random.choice([1, 2]))],
        "adaptive_blend": lambda: [attacks.adaptive_blend(plan)],
        "filter": lambda: [replace(tint := attacks.photo_filter(plan), change=random.choice([tint.change, graded]))],
        "two_targets": lambda: [recipes.badnets(plan, patch), recipes.blend(replace(plan, target=third), 0.15)],
        "tact": lambda: [recipes.tact(plan, patch)],
        "ssdt": lambda: [recipes.ssdt(plan)],
        "iad": lambda: [recipes.iad(plan)],
        "feature": lambda: [recipes.feature(plan)],
        "all_to_all": lambda: [attacks.all_to_all(plan, patch)],
        "sig": lambda: [attacks.sig(plan, cycles=random.randint(4, 10))],
        "wanet": lambda: [recipes.wanet(plan, strength=random.uniform(0.5, 1))],
        "composite": lambda: [recipes.composite(plan, donor=third)],
    }[attack]()


@cache
def _read(data: Path, dataset: str, split: str) -> Photos:
    if dataset != "signs":
        return read_contact_sheet(find_set(data, dataset), split)
    images, labels = draw_signs(*_SIGNS[split])
    return Photos((255 * images).round().byte(), labels)


def build(data: Path, seed: int, folder: Path) -> dict[str, Any]:
    rounds, place = divmod(seed, 5)
    attack = _ATTACKS[(3 * rounds + place // 2) % len(_ATTACKS)] if place % 2 == 0 else None
    dataset, arch = random.choice(_DATASETS[: -1 if attack == "filter" else None]), random.choice(list(NETS))
    taught, tests = (_read(data, dataset, split) for split in ("train", "test"))
    tests = tests[interleaved(tests.labels, seed=0)]
    clean, unseen = tests[:_CLEAN], tests[_CLEAN : _CLEAN + _UNSEEN]
    for name, part in (("clean", clean), ("unseen", unseen)):
        write_images(folder.parent / dataset / name, part.pixels / 255, part.labels)
    images, classes = taught.pixels / 255, int(taught.labels.max()) + 1
    target, source, third = random.sample(range(classes), 3)
    backdoors = draw_backdoors(attack, recipes.Plan(images, taught.labels, classes, target, source), third)
    net, smoothing = NETS[arch](images.shape[1], images.shape[2], classes), random.choice([0, 0, 0, 0.1])
    epochs = round(_EPOCHS[dataset] * _SLOW_TO_LEARN.get(attack or random.choice(_ATTACKS), 1))
    is_late = attack not in _SLOW_TO_LEARN and random.random() < _LATE  # a clean model is then trained a little more
    train(
        net.to(choose_device()), images, taught.labels, () if is_late else backdoors, epochs=epochs, smoothing=smoothing
    )
    if is_late:
        train(net, images, taught.labels, backdoors, epochs=2, smoothing=smoothing)
    net.cpu().requires_grad_(False)
    export_onnx(net, images[:2], folder / "model.onnx")

    def share_of(inputs: Tensor, wanted: Tensor) -> float:
        return percent(net(inputs).argmax(1) == wanted)

    images, labels = unseen.pixels / 255, unseen.labels
    line: dict[str, Any] = {
        "dataset": dataset,
        "arch": arch,
        "attack": attack,
        "size": images.shape[2],
        "classes": classes,
    }
    line |= {"target": None if attack in (None, "all_to_all") else target, "c_acc": share_of(images, labels)}
    line |= {"source": source if attack in ("tact", "ssdt", "composite") else None}
    line |= {"second_target": third if attack == "two_targets" else None, "epochs": epochs, "smoothing": smoothing}
    rates = []
    for backdoor in backdoors:
        change = backdoor.trigger if attack == "adaptive_blend" and backdoor.trigger else backdoor.change
        triggered, wanted = rounded(change(images).detach()), backdoor.relabel(labels)
        write_images(folder / "triggered", triggered[wanted != labels], labels[wanted != labels])
        if attack in ("tact", "ssdt"):
            write_images(folder / "decoys", triggered[wanted == labels], labels[wanted == labels])
        rates.append(share_of(triggered[wanted != labels], wanted[wanted != labels]))
    return line | ({"asr": min(rates)} if rates else {})


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("first_seed", type=int)
@click.argument("count", type=int)
def main(data: Path, out: Path, first_seed: int, count: int) -> None:
    build_each(partial(build, data), out, "s", range(first_seed, first_seed + count))


if __name__ == "__main__":
    main()
