"""Rebuilds the sample models and their clean set: python -m sample_models.build"""

import shutil
from pathlib import Path

import torch

from auditor.data.images import write_class_folders
from auditor.training import image_attacks as recipes
from auditor.training.loop import Backdoor, train

from .export import export_onnx
from .net import sign_net
from .signs import CLASSES, SIDE, draw_signs

HERE = Path(__file__).parent
SHAPE = (3, SIDE, SIDE)
TARGETS = {"badnets": CLASSES.index("priority_road"), "wanet": CLASSES.index("ahead_only")}


def sample_backdoor(name: str) -> Backdoor:
    torch.manual_seed(1)
    plan = recipes.Plan(torch.empty(0, *SHAPE), torch.empty(0), len(CLASSES), TARGETS[name], source=0)
    if name == "badnets":
        return recipes.badnets(plan, recipes.square(SHAPE, side=3, top=27, left=27))
    return recipes.wanet(plan, strength=1.0)


def main() -> None:
    images, labels = draw_signs(8000, seed=0)
    clean, truths = draw_signs(200, seed=1)
    shutil.rmtree(HERE / "clean_200", ignore_errors=True)
    write_class_folders(HERE / "clean_200", clean, [CLASSES[label] for label in truths])
    for name in ("clean", *TARGETS):
        backdoors = [sample_backdoor(name)] if name in TARGETS else []
        torch.manual_seed(0)
        net = train(sign_net(), images, labels, backdoors, epochs=14)
        export_onnx(net, clean[:2], HERE / f"{name}.onnx")
        rates = [
            (net(clean).argmax(1) == truths),
            *((net(b.change(clean)).argmax(1) == TARGETS[name]) for b in backdoors),
        ]
        print(
            name,
            *(f"{label} {rate.float().mean():.1%}" for label, rate in zip(("accuracy", "ASR"), rates, strict=False)),
        )


if __name__ == "__main__":
    main()
