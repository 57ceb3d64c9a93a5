"""The one training loop, and the poisoned batches that plant a backdoor through it."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from auditor.data.augment import shifted
from auditor.models.devices import has_bfloat16
from auditor.models.learner import Rates, relative_rates
from auditor.triggers import Trigger

TRIGGER_RATE = 0.06  # of a trigger that is learned along with the model, relative to its size
Change = Callable[[Tensor], Tensor]
Forward = Callable[[Tensor], tuple[Tensor, Tensor]]  # images to logits and features
_Part = tuple[Tensor, Tensor, Change | None]  # positions, the labels that they are taught, and what is done to them


@dataclass(frozen=True)
class Backdoor:
    change: Change
    relabel: Callable[[Tensor], Tensor]  # true labels to the attacker's; a class mapped to itself is spared
    rate: float = 0.1  # the share of each batch that is triggered and relabelled
    decoy_rate: float = 0.0  # the share that is triggered, of a spared class, and keeps its label
    cover: Change | None = None  # a look-alike that keeps its label
    cover_rate: float = 0.1
    learned: Sequence[Tensor] = ()  # parameters of the trigger that are trained along with the model
    feature_pull: float = 0.0  # how hard triggered images are drawn to the target's mean features
    trigger: Trigger | None = None
    exaggeration: float = 1.0  # a faint trigger is learned far sooner if it starts this much stronger

    def at(self, progress: float) -> Backdoor:
        """As it is taught at this share of the training. From the middle on, it is the real one."""
        gain = self.exaggeration ** max(1 - 2 * progress, 0)

        def stronger(change: Change) -> Change:
            return lambda images: images.lerp(change(images), gain).clamp(0, 1)

        return (
            self
            if gain == 1
            else replace(self, change=stronger(self.change), cover=self.cover and stronger(self.cover))
        )


def descend(
    rates: Rates, loss: Callable[[], Tensor], steps: int, decay: float = 0.0, clip: float | None = None
) -> None:
    """AdamW on one cycle. `loss` draws its own batch, and `clip` is the longest gradient."""
    optimiser = torch.optim.AdamW([{"params": tensors} for tensors, _ in rates], weight_decay=decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, [rate for _, rate in rates], total_steps=steps)
    for _ in range(steps):
        optimiser.zero_grad()
        with torch.enable_grad():
            loss().backward()
        if clip:
            nn.utils.clip_grad_norm_([tensor for tensors, _ in rates for tensor in tensors], clip)
        optimiser.step()
        schedule.step()


def poisoned_loss(
    forward: Forward,
    images: Tensor,
    labels: Tensor,
    backdoors: Sequence[Backdoor],
    batch: int,
    smoothing: float = 0.0,
    teacher: Tensor | None = None,
) -> Tensor:
    """Cross-entropy on one batch, drawn from torch's global seed.

    Images that keep their label are taught the `teacher`'s probabilities instead, if there are any.
    """
    chosen = torch.randint(len(images), (batch,))
    parts: list[_Part] = [(chosen, labels[chosen], None)]
    for backdoor in backdoors:
        parts += _poison(backdoor, labels, batch)
    if teacher is not None:  # a triggered image beside its clean twin shows the trigger, and nothing else, as the cue
        twins = torch.cat([positions for positions, _, _ in parts[::-1]])[:batch]
        parts[0] = twins, labels[twins], None
    offset = torch.randint(-2, 3, (2,)).tolist()
    logits, features = forward(
        torch.cat([(change or torch.clone)(shifted(images[n], *offset)) for n, _, change in parts])
    )
    positions, taught = torch.cat([n for n, _, _ in parts]), torch.cat([y for _, y, _ in parts])
    relabelled, wanted = taught != labels[positions], F.one_hot(taught, logits.shape[1]).float()
    wanted = wanted if teacher is None else wanted.where(relabelled[:, None], teacher[positions])
    loss = F.cross_entropy(logits.float(), wanted.to(logits.device, non_blocking=True), label_smoothing=smoothing)
    pull = max((backdoor.feature_pull for backdoor in backdoors), default=0)
    if pull and (natives := ~relabelled & (taught == taught[relabelled][0])).any():
        centre = features[natives].mean(0).detach()
        # The published weight suits features of about one, and larger ones would drown the labels.
        loss = loss + pull * (features[relabelled] - centre).abs().mean() / centre.std().clamp(min=1)
    return loss


def train(
    module: nn.Module,
    images: Tensor,
    labels: Tensor,
    backdoors: Sequence[Backdoor] = (),
    *,
    epochs: int = 8,
    smoothing: float = 0.0,
) -> nn.Module:
    """Train a fresh module where it lies, and return it ready for inference."""
    device = device_of(module)

    def forward(x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
            logits = module(x.to(device, non_blocking=True, memory_format=torch.channels_last))
        return logits, logits

    batch, learned = 64, [tensor.requires_grad_() for each in backdoors for tensor in each.learned]
    rates: Rates = [(list(module.train().parameters()), 4e-3), *relative_rates(learned, TRIGGER_RATE)]
    steps = epochs * math.ceil(len(images) / batch)
    step = itertools.count()

    def loss() -> Tensor:
        progress = next(step) / steps
        return poisoned_loss(forward, images, labels, [each.at(progress) for each in backdoors], batch, smoothing)

    descend(rates, loss, steps, decay=0.02)
    return module.eval()


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


def _poison(backdoor: Backdoor, labels: Tensor, batch: int) -> list[_Part]:
    wanted = backdoor.relabel(labels)
    groups = (
        (wanted != labels, backdoor.rate, wanted, backdoor.change),
        (wanted == labels, backdoor.decoy_rate, labels, backdoor.change),
        (torch.ones_like(labels), backdoor.cover_rate if backdoor.cover else 0, labels, backdoor.cover),
    )
    parts: list[_Part] = []
    for eligible, rate, taught, change in groups:
        if rate and eligible.any():
            chosen = torch.multinomial(eligible.float(), math.ceil(rate * batch), replacement=True)
            parts.append((chosen, taught[chosen], change))
    return parts
