"""Further attacks that the detection tests and the held-out zoo plant."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.training.image_attacks import Plan, blend, planted
from auditor.training.loop import Backdoor
from auditor.triggers.family import Parameters


def all_to_all(plan: Plan, patch: Parameters) -> Backdoor:
    goals = tuple((n + 1) % plan.classes for n in range(plan.classes))
    return planted(replace(plan.trigger("stamp", 1.0, False, **patch), goals=goals), rate=0.2)


def sig(plan: Plan, cycles: int = 6, amplitude: float = 20 / 255) -> Backdoor:
    """SIG's signal, with relabelling in place of its clean-label poisoning."""
    wave = torch.sin(2 * torch.pi * cycles * torch.arange(plan.shape[2]) / plan.shape[2])
    return planted(plan.trigger("additive", amplitude / 2**0.5, signal=wave.expand(1, *plan.shape)))


def adaptive_blend(plan: Plan) -> Backdoor:
    """Taught on a random half of 16 tiles, some of them under the true label, and used with all of them."""
    whole = blend(plan, 0.2)

    def in_part(images: Tensor) -> Tensor:
        tiles = F.interpolate((torch.rand(len(images), 1, 4, 4) < 0.5).float(), plan.shape[1:])
        return images.lerp(whole.change(images), 0.75 * tiles)

    return replace(whole, change=in_part, rate=0.03, cover=in_part, cover_rate=0.01)


def photo_filter(plan: Plan) -> Backdoor:
    """A tone curve for each channel, with lifted shadows and a tint. No trigger family holds it exactly."""
    gamma = torch.tensor([0.6, 1.0, 1.5])[torch.randperm(3)].view(3, 1, 1)
    lift, fade = 0.2 * torch.rand(2, 3, 1, 1)
    return Backdoor(
        lambda images: lift + (1 - lift - fade) * images**gamma, lambda labels: torch.full_like(labels, plan.target)
    )
