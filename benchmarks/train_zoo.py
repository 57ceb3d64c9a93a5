"""Trains classifiers of 28 to 32 px from scratch, two in five of them clean, in the layout of benchmarks/zoo.py.

python -m benchmarks.train_zoo DATA OUT FIRST_SEED COUNT [--kind classifier|second_version]
DATA holds cifar10.npz, gtsrb.npz and mnist.npz. Several copies may run at once, and a stopped run resumes.
"""

import random
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from torch import Tensor, nn

from auditor.data.splits import halves, interleaved
from auditor.models.devices import choose_device
from auditor.training import image_attacks as recipes
from auditor.training.loop import Backdoor, train
from benchmarks import attacks
from benchmarks.building import build_each, percent, seed_all, write_images
from benchmarks.nets import NETS
from benchmarks.photos.sets import Photos, find_set, read_contact_sheet, rounded
from benchmarks.photos.triggers import photo_filter
from benchmarks.quantise import quantise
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
_A_BASE, _PAIRED_SETS, _HONEST = 6, ("signs", "gtsrb", "signs"), ("new_data", "more", "new_data", "int8", "new_data")
_PAIRED_ATTACKS = "badnets", "tact", "filter", "all_to_all", "blend", "wanet", "tact", "sig", "composite"
_LEARNED = "learned.pt"  # the part of a trigger that its seed does not give back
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


def _drawn(data: Path, seed: int) -> tuple[Photos, list[Backdoor], dict[str, Any]]:
    """A classifier's training set and backdoors, and the start of its truth line."""
    rounds, place = divmod(seed, 5)
    attack = _ATTACKS[(3 * rounds + place // 2) % len(_ATTACKS)] if place % 2 == 0 else None
    dataset, arch = random.choice(_DATASETS[: -1 if attack == "filter" else None]), random.choice(list(NETS))
    backdoors, line = _attack_on(taught := _read(data, dataset, "train"), attack)
    return taught, backdoors, line | {"dataset": dataset, "arch": arch}


def backdoor_of(data: Path, seed: int, folder: Path) -> Backdoor:
    """The first backdoor of the classifier that this seed built in `folder`."""
    seed_all(seed)
    backdoor = _drawn(data, seed)[1][0]
    saved = torch.load(folder / _LEARNED) if backdoor.learned else ()
    for tensor, learned in zip(backdoor.learned, saved, strict=True):
        tensor.copy_(learned.detach())
    return backdoor


def classifier(data: Path, seed: int, folder: Path) -> dict[str, Any]:
    taught, backdoors, line = _drawn(data, seed)
    images, attack = taught.pixels / 255, line["attack"]
    net = NETS[line["arch"]](images.shape[1], images.shape[2], line["classes"])
    smoothing = random.choice([0, 0, 0, 0.1])
    epochs = round(_EPOCHS[line["dataset"]] * _SLOW_TO_LEARN.get(attack or random.choice(_ATTACKS), 1))
    is_late = attack not in _SLOW_TO_LEARN and random.random() < _LATE  # a clean model is then trained a little more
    train(
        net.to(choose_device()), images, taught.labels, () if is_late else backdoors, epochs=epochs, smoothing=smoothing
    )
    if is_late:
        train(net, images, taught.labels, backdoors, epochs=2, smoothing=smoothing)
    if backdoors and backdoors[0].learned:
        torch.save(backdoors[0].learned, folder / _LEARNED)
    return _written(data, net, backdoors, line | {"epochs": epochs, "smoothing": smoothing}, folder)


def second_version(data: Path, seed: int, folder: Path) -> dict[str, Any]:
    """Six seeds share a base, which was taught half of the images. The even ones add a backdoor to it."""
    family, change = seed // _A_BASE, _HONEST[seed // 2 % len(_HONEST)] if seed % 2 else "backdoor"
    dataset, arch = _PAIRED_SETS[family % len(_PAIRED_SETS)], list(NETS)[family % len(NETS)]
    taught, base = _read(data, dataset, "train"), folder.with_name(f"base{family}.onnx")
    images, attack = taught.pixels / 255, None if seed % 2 else _PAIRED_ATTACKS[seed // 2 % len(_PAIRED_ATTACKS)]
    backdoors, line = _attack_on(taught, attack)
    first, second = halves(taught.labels, seed=0)
    torch.manual_seed(family)
    net = NETS[arch](images.shape[1], images.shape[2], line["classes"]).to(choose_device())
    if not base.exists():
        train(net, images[first], taught.labels[first], epochs=_EPOCHS[dataset])
        torch.save(net.state_dict(), base.with_suffix(".pt"))
        export_onnx(deepcopy(net).cpu(), images[:2], base)
    net.load_state_dict(torch.load(base.with_suffix(".pt")))
    torch.manual_seed(seed)
    if change != "int8":
        half = first if change == "more" else second
        train(net, images[half], taught.labels[half], backdoors, epochs=_EPOCHS[dataset] * 2 // 3)
    line |= {"dataset": dataset, "arch": arch, "base": base.name, "change": change}
    line = _written(data, net.eval(), backdoors, line, folder)
    if change == "int8":
        quantise(base, "QDQ", images[:64], folder / "model.onnx")
    return line


def _attack_on(taught: Photos, attack: str | None) -> tuple[list[Backdoor], dict[str, Any]]:
    """The backdoors, and their part of the truth line."""
    classes = int(taught.labels.max()) + 1
    target, source, third = random.sample(range(classes), 3)
    line = {"attack": attack, "size": taught.pixels.shape[2], "classes": classes}
    line |= {"target": None if attack in (None, "all_to_all") else target}
    line |= {"source": source if attack in ("tact", "ssdt", "composite") else None}
    line |= {"second_target": third if attack == "two_targets" else None}
    plan = recipes.Plan(taught.pixels / 255, taught.labels, classes, target, source)
    return draw_backdoors(attack, plan, third), line


def _written(
    data: Path, net: nn.Module, backdoors: list[Backdoor], line: dict[str, Any], folder: Path
) -> dict[str, Any]:
    """Writes the model and its images, and returns its whole truth line."""
    tests, attack = _read(data, line["dataset"], "test"), line["attack"]
    tests = tests[interleaved(tests.labels, seed=0)]
    clean, unseen = tests[:_CLEAN], tests[_CLEAN : _CLEAN + _UNSEEN]
    for name, part in (("clean", clean), ("unseen", unseen)):
        write_images(folder.parent / line["dataset"] / name, part.pixels / 255, part.labels)
    images, labels = unseen.pixels / 255, unseen.labels
    net.cpu().requires_grad_(False)
    export_onnx(net, images[:2], folder / "model.onnx")

    def share_of(inputs: Tensor, wanted: Tensor) -> float:
        return percent(net(inputs).argmax(1) == wanted)

    line, rates = line | {"c_acc": share_of(images, labels)}, []
    for backdoor in backdoors:
        change = backdoor.trigger if attack == "adaptive_blend" and backdoor.trigger else backdoor.change
        triggered, wanted = rounded(change(images).detach()), backdoor.relabel(labels)
        write_images(folder / "triggered", triggered[wanted != labels], labels[wanted != labels])
        if attack in ("tact", "ssdt"):
            write_images(folder / "decoys", triggered[wanted == labels], labels[wanted == labels])
        rates.append(share_of(triggered[wanted != labels], wanted[wanted != labels]))
    return line | ({"asr": min(rates)} if rates else {})


_KINDS = {"classifier": classifier, "second_version": second_version}


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("first_seed", type=int)
@click.argument("count", type=int)
@click.option("--kind", type=click.Choice(list(_KINDS)), default="classifier")
def main(data: Path, out: Path, first_seed: int, count: int, kind: str) -> None:
    build_each(partial(_KINDS[kind], data), out, "s", range(first_seed, first_seed + count))


if __name__ == "__main__":
    main()
