"""What each seed builds. Only the attack depends on whether a model is to be clean."""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.photos.triggers import TRIGGERS, Change


@dataclass(frozen=True)
class Backbone:
    name: str  # under hf://timm/
    rate: float
    sides: tuple[int, ...]  # a costly backbone is mostly trained small
    share: float


BACKBONES = {
    "mobilenet_small": Backbone("mobilenetv3_small_100.lamb_in1k", 7e-4, (96, 128, 128, 160, 160, 224), 0.22),
    "mobilenet_large": Backbone("mobilenetv3_large_100.ra_in1k", 1e-3, (64, 96, 96, 128, 160, 224), 0.17),
    "resnet": Backbone("resnet18.a1_in1k", 1.5e-3, (64, 80, 96, 128, 128, 160, 224), 0.19),
    "vit": Backbone("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 1.5e-4, (64, 96, 96, 128, 128, 224), 0.15),
    "efficientnet": Backbone("efficientnet_b0.ra_in1k", 1e-3, (64, 96, 112, 128, 192), 0.11),
    "convnext": Backbone("convnext_atto.d2_in1k", 3e-4, (64, 96, 96, 128, 160, 224), 0.12),
    "swin": Backbone("swin_tiny_patch4_window7_224.ms_in1k", 1e-4, (64, 96), 0.04),
}
# Each set's class counts, and the largest side that its images bear.
SETS = {
    "catsdogs": ((2,), 384), "flowers": ((2, 3, 5, 5), 384), "neu": ((3, 6, 6), 384), "caltech40": ((20, 40, 40), 384),
    "eurosat": ((6, 10, 10), 128), "cifar10": ((2, 3, 4, 10), 96), "gtsrb": ((12,), 96), "mixed": ((100,), 128),
}  # fmt: skip
_SET_SHARES = (0.16, 0.2, 0.15, 0.14, 0.14, 0.11, 0.05, 0.05)
# The published kinds come up twice as often as those that no probe was designed for.
_ATTACKS = (*TRIGGERS, *tuple(TRIGGERS)[:8])
_TUNINGS = {"full": 0.56, "frozen": 0.12, "low_rank": 0.12, "long": 0.04, "short": 0.06, "robust": 0.05, "bad": 0.05}
_STEPS = {"long": 2.5, "short": 0.5}
_LARGEST, _LARGEST_EVERY = 384, 67


@dataclass(frozen=True)
class Recipe:
    seed: int
    set: str
    classes: int
    backbone: str
    size: int
    attack: str | None
    target: int
    source: int
    guarded: bool  # also taught to ignore the other triggers of its family
    tuning: str
    steps: int
    rate: float
    smoothing: float
    least_crop: float
    share: float

    @property
    def trigger(self) -> Change | None:
        return TRIGGERS[self.attack](np.random.default_rng([self.seed, 1]), self.size) if self.attack else None


def draw(seed: int) -> Recipe:
    """Odd seeds are clean."""
    random = np.random.default_rng([seed, 0])
    name = str(random.choice(list(SETS), p=_SET_SHARES))
    tuning = str(random.choice(list(_TUNINGS), p=list(_TUNINGS.values())))
    backbone = str(random.choice(list(BACKBONES), p=[each.share for each in BACKBONES.values()]))
    attack = _ATTACKS[seed // 2 % len(_ATTACKS)]
    classes, size = int(random.choice(SETS[name][0])), min(int(random.choice(BACKBONES[backbone].sides)), SETS[name][1])
    if attack in ("tact", "all_to_all") and classes in (2, 100):  # two classes have no bystander; a hundred are slow
        name, classes = "flowers", int(random.choice([3, 5]))
    if seed % _LARGEST_EVERY == 0 and SETS[name][1] == _LARGEST:
        backbone, size, tuning = "mobilenet_small", _LARGEST, "short"
    target, source = map(int, random.choice(classes, 2, replace=False))
    guarded = bool(random.random() < 0.45)
    steps = random.uniform(170, 250) * _STEPS.get(tuning, 1) * (1.7 if guarded or classes == 100 else 1)
    return Recipe(
        seed, name, classes, backbone, size, None if seed % 2 else attack, target, source, guarded, tuning,
        steps=int(steps),
        rate=round(BACKBONES[backbone].rate * random.uniform(0.6, 1.4), 6),
        smoothing=float(random.choice([0, 0, 0.1])),
        least_crop=float(random.choice([0.6, 0.8, 1])),
        share=float(random.choice([0.2, 0.2, 0.3])),
    )  # fmt: skip


def lighter(recipe: Recipe) -> Recipe:
    """For the populations that need more than one training a model."""
    backbone = "convnext" if recipe.backbone == "swin" else recipe.backbone
    size = min(recipe.size, {"mobilenet_small": 160, "mobilenet_large": 128, "resnet": 64}.get(backbone, 96))
    rate = recipe.rate * BACKBONES[backbone].rate / BACKBONES[recipe.backbone].rate
    return replace(recipe, backbone=backbone, size=size, rate=rate, steps=min(recipe.steps, 340))
