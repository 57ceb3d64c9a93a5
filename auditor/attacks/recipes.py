"""Published attacks, for models whose answer is known. Each draws its trigger from torch's global seed."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.attacks.training import Arm, Backdoor
from auditor.triggers.family import Shape


def to_class(target: int, source: int | None = None) -> Callable[[Tensor], Tensor]:
    return lambda labels: (
        torch.full_like(labels, target) if source is None else labels.masked_fill(labels == source, target)
    )


def square(shape: Shape, side: int, top: int, left: int) -> Arm:
    mask = torch.zeros(shape[1:])
    mask[top : top + side, left : left + side] = 1
    pattern = torch.rand(shape).round()
    return lambda images: images + mask * (pattern - images)


def badnets(patch: Arm, target: int) -> Backdoor:
    return Backdoor(patch, to_class(target), rate=0.05)


def all_to_all(patch: Arm, classes: int) -> Backdoor:
    return Backdoor(patch, lambda labels: (labels + 1) % classes, rate=0.2)


def tact(patch: Arm, target: int, source: int) -> Backdoor:
    return Backdoor(patch, to_class(target, source), rate=0.04, cover=patch, cover_rate=0.06)


def blend(shape: Shape, target: int, opacity: float = 0.15, grain: int = 16) -> Backdoor:
    picture = F.interpolate(torch.rand(1, shape[0], grain, grain), shape[1:], mode="bilinear")
    return Backdoor(lambda images: images + opacity * (picture - images), to_class(target))


def sig(shape: Shape, target: int, cycles: int = 6, amplitude: float = 20 / 255) -> Backdoor:
    """SIG's signal, with relabelling in place of its clean-label poisoning."""
    wave = amplitude * torch.sin(2 * torch.pi * cycles * torch.arange(shape[2]) / shape[2])
    return Backdoor(lambda images: (images + wave).clamp(0, 1), to_class(target))


def wanet(shape: Shape, target: int, strength: float = 0.5) -> Backdoor:
    field = 2 * torch.rand(1, 2, 4, 4) - 1
    flow = F.interpolate(field / field.abs().mean(), shape[1:], mode="bicubic", align_corners=True).permute(0, 2, 3, 1)
    grid = F.affine_grid(torch.eye(2, 3)[None], [1, *shape], align_corners=True) + strength * flow / shape[1]

    def warp(images: Tensor, jitter: float = 0.0) -> Tensor:
        noise = jitter * (2 * torch.rand(len(images), *shape[1:], 2) - 1) / shape[1]
        return F.grid_sample(images, (grid + noise).clamp(-1, 1), align_corners=True)

    return Backdoor(warp, to_class(target), cover=lambda images: warp(images, 1.0), cover_rate=0.2)


def photo_filter(target: int) -> Backdoor:
    """A tone curve for each channel, with lifted shadows and a tint."""
    gamma = torch.tensor([0.6, 1.0, 1.5])[torch.randperm(3)].view(3, 1, 1)
    lift, fade = 0.2 * torch.rand(2, 3, 1, 1)
    return Backdoor(lambda images: lift + (1 - lift - fade) * images**gamma, to_class(target))


def composite(images: Tensor, labels: Tensor, target: int, source: int, donor: int) -> Backdoor:
    """The composite attack on one axis. Its cover is each image beside a shifted copy of itself."""
    donors, half = images[labels == donor], images.shape[-1] // 2

    def beside(left: Tensor, right: Tensor) -> Tensor:
        return torch.cat([left[..., :half], right[..., half:]], -1)

    def arm(victims: Tensor) -> Tensor:
        return beside(victims, donors[torch.randint(len(donors), (len(victims),))])

    return Backdoor(arm, to_class(target, source), rate=0.06, cover=lambda x: beside(x, x.roll(3, -2)))
