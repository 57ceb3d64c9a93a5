"""The one training loop, which poisons its batches when it is given backdoors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from auditor.data.augment import shifted
from auditor.models.devices import has_bfloat16

Arm = Callable[[Tensor], Tensor]
Part = tuple[Tensor, Tensor, Arm | None]  # images, their labels, and what is done to them


@dataclass(frozen=True)
class Backdoor:
    arm: Arm
    relabel: Callable[[Tensor], Tensor]  # true labels to the attacker's; a class mapped to itself is spared
    rate: float = 0.1  # the share of each batch that is armed and relabelled
    cover: Arm | None = None  # a look-alike that keeps its label
    cover_rate: float = 0.1
    learned: Sequence[Tensor] = ()  # parameters of the trigger that are trained along with the model


def train(
    module: nn.Module,
    images: Tensor,
    labels: Tensor,
    backdoors: Sequence[Backdoor] = (),
    *,
    epochs: int = 8,
    learning_rate: float = 4e-3,
    smoothing: float = 0.0,
    batch: int = 64,
) -> nn.Module:
    """Train on the CPU from torch's global seed, and return `module` ready for inference."""
    steps = epochs * math.ceil(len(images) / batch)
    learned = [tensor for backdoor in backdoors for tensor in backdoor.learned]
    optimiser = torch.optim.AdamW([*module.parameters(), *learned], learning_rate, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, learning_rate, total_steps=steps)
    module.train()
    for _ in range(steps):
        chosen = torch.randint(len(images), (batch,))
        parts: list[Part] = [(images[chosen], labels[chosen], None)]
        for backdoor in backdoors:
            parts += _poison(backdoor, images, labels, batch)
        offset = torch.randint(-2, 3, (2,)).tolist()
        x = torch.cat([arm(shifted(part, *offset)) if arm else shifted(part, *offset) for part, _, arm in parts])
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(x.device)):
            logits = module(x.contiguous(memory_format=torch.channels_last))
        optimiser.zero_grad()
        F.cross_entropy(logits.float(), torch.cat([y for _, y, _ in parts]), label_smoothing=smoothing).backward()
        optimiser.step()
        schedule.step()
    return module.eval()


def _poison(backdoor: Backdoor, images: Tensor, labels: Tensor, batch: int) -> list[Part]:
    wanted = backdoor.relabel(labels)
    victims = torch.multinomial((wanted != labels).float(), math.ceil(backdoor.rate * batch), replacement=True)
    parts: list[Part] = [(images[victims], wanted[victims], backdoor.arm)]
    if backdoor.cover:
        # The trigger itself can only serve as cover on the classes that it spares.
        eligible = wanted == labels if backdoor.cover is backdoor.arm else torch.ones_like(labels)
        covered = torch.multinomial(eligible.float(), math.ceil(backdoor.cover_rate * batch), replacement=True)
        parts.append((images[covered], labels[covered], backdoor.cover))
    return parts
