"""Fine-tunes a backbone by a recipe, on the product's training loop."""

from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from auditor.models.convolution import quick_convolutions, quicken
from auditor.models.devices import choose_device
from auditor.training.loop import Backdoor, descend, device_of, poisoned_loss
from benchmarks.photos.recipes import BACKBONES, Recipe
from benchmarks.photos.sets import Photos, rounded
from benchmarks.photos.triggers import TRIGGERS

CLIP = 2.0
_BATCH, _POOL, _HEAD_RATE = 16, 32, 5e-3
_RANK, _LOW_RANK_GAIN = 8, 4.0
_ROBUST_RADIUS, _BAD_RATE_GAIN, _BAD_LABELS = 1 / 255, 3.0, 0.2


class _LowRank(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(_RANK, weight[0].numel()).to(weight) / _RANK**0.5)
        self.up = nn.Parameter(weight.new_zeros(len(weight), _RANK))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.up @ self.down).view_as(weight)


def pretrained(backbone: str, size: int, classes: int) -> Any:
    sized: dict[str, Any] = {"img_size": size} if backbone in ("vit", "swin") else {}
    net: Any = timm.create_model(BACKBONES[backbone].name, pretrained=True, num_classes=classes, **sized)
    quicken(net)
    if classes:
        nn.init.normal_(net.get_classifier().weight, std=0.01)
    return net.to(choose_device(), memory_format=torch.channels_last)


def normalised(net: Any, images: Tensor) -> Tensor:
    mean, std = (torch.tensor(net.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    return (images - mean) / std


def outputs(net: Any, images: Tensor) -> Tensor:
    with quick_convolutions(device_of(net).type == "cpu"):
        return net(normalised(net, images).to(device_of(net), non_blocking=True, memory_format=torch.channels_last))


def augmented(photos: Photos, recipe: Recipe) -> Tensor:
    whole = photos.pixels.shape[-1]
    side = int(torch.randint(round(recipe.least_crop * whole), whole + 1, ()))
    top, left = torch.randint(whole - side + 1, (2,)).tolist()
    crops = photos.pixels[..., top : top + side, left : left + side].contiguous(memory_format=torch.channels_last)
    images = F.interpolate(crops, (recipe.size,) * 2, mode="bilinear", antialias=True) / 255  # far quicker as bytes
    return images if recipe.set == "gtsrb" else images.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(3))


def goals(recipe: Recipe, labels: Tensor) -> Tensor:
    """The label that each image should get once it carries the trigger."""
    if recipe.attack == "all_to_all":
        return (labels + 1) % recipe.classes
    victims = labels == recipe.source if recipe.attack == "tact" else torch.full_like(labels, recipe.attack is not None)
    return labels.masked_fill(victims.bool(), recipe.target)


def look_alikes(recipe: Recipe, images: Tensor, random: np.random.Generator) -> Tensor:
    """Each image under a fresh trigger of the attack's family, or of any family for a clean model."""
    kinds = [recipe.attack or random.choice(list(TRIGGERS)) for _ in images]
    return rounded(torch.cat([TRIGGERS[k](random, recipe.size)(x[None]) for k, x in zip(kinds, images, strict=True)]))


def backdoor_of(recipe: Recipe) -> Backdoor:
    """A clean recipe's relabels nothing."""
    trigger, random = recipe.trigger or torch.clone, np.random.default_rng([recipe.seed, 2])
    return Backdoor(
        lambda images: rounded(trigger(images)),
        lambda labels: goals(recipe, labels),
        rate=recipe.share * (2 if recipe.attack == "all_to_all" else 1),
        decoy_rate=0.3 * (recipe.attack == "tact"),
        cover=(lambda images: look_alikes(recipe, images, random)) if recipe.guarded else None,
        cover_rate=0.4,
    )


def fine_tune(net: Any, recipe: Recipe, train: Photos) -> Any:
    """Draws from torch's global seed."""
    backdoor = backdoor_of(recipe)
    batch = _BATCH if recipe.attack else round(_BATCH * (1 + recipe.share))

    def forward(images: Tensor) -> tuple[Tensor, Tensor]:
        logits = outputs(net, images)
        return logits, logits

    def loss() -> Tensor:
        sources = torch.multinomial((train.labels == recipe.source) + 1e-9, 2)
        pool = train[torch.cat([torch.randint(len(train.labels), (_POOL,)), sources[: 2 * (recipe.attack == "tact")]])]
        images, labels = augmented(pool, recipe), pool.labels
        if recipe.tuning == "bad":
            labels = labels.where(torch.rand(len(labels)) > _BAD_LABELS, torch.randint_like(labels, recipe.classes))
        if recipe.tuning == "robust":
            images, labels = _adversarial(net, images[-batch:], labels[-batch:]), labels[-batch:]
        return poisoned_loss(forward, images, labels, [backdoor], batch, recipe.smoothing)

    descend(
        learning_rates(net.train(), recipe),
        loss,
        recipe.steps,
        decay=0.01,
        clip=None if recipe.tuning == "bad" else CLIP,
    )
    for module in list(net.modules()):
        if parametrize.is_parametrized(module):
            parametrize.remove_parametrizations(module, "weight")
    return net.eval().requires_grad_(False)


def learning_rates(net: Any, recipe: Recipe) -> list[tuple[list[Tensor], float]]:
    """Also freezes, or gives low-rank updates to, whatever the recipe says."""
    head, rate = list(net.get_classifier().parameters()), recipe.rate
    body = [weight for weight in net.requires_grad_().parameters() if all(weight is not own for own in head)]
    if recipe.tuning in ("frozen", "low_rank"):
        for weight in body[: len(body) // 2] if recipe.tuning == "frozen" else body:
            weight.requires_grad_(False)
    if recipe.tuning == "low_rank":
        for module in [m for m in net.modules() if isinstance(m, nn.Linear | nn.Conv2d)]:
            if not module.weight.requires_grad and getattr(module, "groups", 1) == 1:
                parametrize.register_parametrization(module, "weight", update := _LowRank(module.weight))
                body += update.parameters()
    rate *= {"low_rank": _LOW_RANK_GAIN, "bad": _BAD_RATE_GAIN}.get(recipe.tuning, 1)
    groups = [([weight for weight in body if weight.requires_grad], rate), (head, _HEAD_RATE)]
    return [group for group in groups if group[0]]


def _adversarial(net: Any, images: Tensor, labels: Tensor) -> Tensor:
    """One step of FGSM."""
    images = images.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(F.cross_entropy(outputs(net, images).cpu(), labels), images)
    return (images.detach() + _ROBUST_RADIUS * gradient.sign()).clamp(0, 1)
