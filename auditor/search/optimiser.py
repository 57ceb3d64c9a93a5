"""The optimiser that every trigger family shares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.data.augment import shifted
from auditor.loading.subject import Subject
from auditor.models.network import Layer
from auditor.search.batch import Batch
from auditor.triggers import SPARED, Family

SUCCESS = 0.85  # the rate at which a shrinking candidate is held
_RADIUS_STEP = 0.25
_WARM_UP = 4


@dataclass(frozen=True)
class Objective:
    """A reward for each candidate, from (logits, hidden layers, the clean logits of the same images)."""

    reward: Callable[[Tensor, list[Tensor], Tensor], Tensor]
    layers: Sequence[Layer] = ()


class _Aim(Enum):
    SMALL, STRONG, SELECTIVE = range(3)


class Optimiser:
    """Moves every candidate with Adam. Nothing in the loop waits for the device."""

    def __init__(self, subject: Subject, random: torch.Generator) -> None:
        self.model, self.task, self.random = subject.model, subject.task, random
        self.images, self.labels, self.logits = (
            values.to(self.model.device) for values in (subject.clean.inputs, subject.labels, subject.outputs)
        )
        self.shape = self.images.shape[1], self.images.shape[2], self.images.shape[3]
        self.typical_margin = self.task.unit
        self._preference = self.task.agree(subject.answers, subject.wanted).to(self.model.device) + 0.01

    def start(self, family: Family, goals: Tensor) -> Batch:
        parameters = {
            name: value.to(goals.device) for name, value in family.initial(len(goals), self.shape, self.random).items()
        }
        radius = torch.full((len(goals),), family.radii[1], device=goals.device)
        return Batch(family, parameters, radius, goals, torch.zeros_like(radius))

    def shrink(self, batch: Batch, steps: int, images_each: int) -> Batch:
        """Look for the smallest trigger: a radius falls while its candidate succeeds, and grows while not."""
        return self._in_chunks(batch, steps, images_each, _Aim.SMALL)

    def push(self, batch: Batch, steps: int, images_each: int, objective: Objective | None = None) -> Batch:
        """Look for the strongest trigger of a fixed size."""
        return self._in_chunks(batch, steps, images_each, objective or _Aim.STRONG)

    def focus(self, batch: Batch, steps: int, images_each: int) -> Batch:
        """Look for a trigger of a fixed size that works on its victims and leaves every other class alone."""
        return self._in_chunks(batch, steps, images_each, _Aim.SELECTIVE)

    @torch.no_grad()
    def try_on(self, batch: Batch, images: Tensor) -> Tensor:
        """Logits (batch, images, classes). `images` is one set for all batch, or one set a candidate."""
        images = images.expand(len(batch), *images.shape[-4:])
        step = max(self.model.batch_size // images.shape[1], 1)
        triggered = (batch[n : n + step].apply(images[n : n + step]).flatten(0, 1) for n in range(0, len(batch), step))
        return torch.cat([self.model.outputs(images_each, fast=True) for images_each in triggered]).unflatten(
            0, images.shape[:2]
        )

    def gains(self, batch: Batch, count: int) -> Tensor:
        """(batch, classes): how far each candidate lifts each class over the true one, on `count` images."""
        chosen = torch.randperm(len(self.images), generator=self.random)[:count].to(self.labels.device)
        return self.lift(batch, chosen).mean(1)

    def lift(self, batch: Batch, chosen: Tensor) -> Tensor:
        change = self.try_on(batch, self.images[chosen]) - self.logits[chosen]
        return (change - change.gather(2, self.labels[chosen].expand(len(batch), -1)[..., None])) / self.typical_margin

    def _in_chunks(self, batch: Batch, steps: int, images_each: int, aim: _Aim | Objective) -> Batch:
        chunks = -(-len(batch) // max(self.model.batch_size // images_each, 1))
        size = -(-len(batch) // chunks)
        return Batch.join(
            *(self._optimise(batch[n : n + size], steps, images_each, aim) for n in range(0, len(batch), size))
        )

    @torch.enable_grad()
    def _optimise(self, batch: Batch, steps: int, images_each: int, aim: _Aim | Objective) -> Batch:
        family, radius = batch.family, batch.radius
        parameters = {name: value.clone().requires_grad_() for name, value in batch.parameters.items()}
        adam = _Adam(list(parameters.values()), family.learning_rate)
        is_victim = batch.goals[:, self.labels] != SPARED
        weights = F.normalize(is_victim * self._preference, 1)
        if aim is _Aim.SELECTIVE:
            weights = weights + F.normalize(~is_victim * self._preference, 1)
        draws = torch.multinomial(weights.cpu() + 1e-9, steps * images_each, True, generator=self.random).to(
            radius.device
        )
        offsets = torch.randint(-2, 3, (steps, 2), generator=self.random).tolist()
        history = []
        for step, (chosen, offset) in enumerate(zip(draws.split(images_each, 1), offsets, strict=True)):
            images = shifted(self.images[chosen.flatten()], *offset).unflatten(0, chosen.shape)
            triggered = family.apply(parameters, radius, images).flatten(0, 1)
            logits, hidden = self.model.forward(triggered, aim.layers if isinstance(aim, Objective) else (), fast=True)
            logits = logits.unflatten(0, chosen.shape) / self.typical_margin
            labels = self.labels[chosen]
            targets = batch.goals.gather(1, labels).where(is_victim.gather(1, chosen), labels)
            lead = self.task.margin(logits, targets)
            if isinstance(aim, Objective):
                reward = merit = aim.reward(logits, hidden, self.logits[chosen] / self.typical_margin)
            elif aim is _Aim.SELECTIVE:
                reward = merit = -F.softplus(1 - 4 * lead).mean(1)
            elif aim is _Aim.SMALL:
                reward, merit = -F.softplus(1 - 4 * lead), -family.size(parameters, radius).log()
                radius = self._control(family, radius, (lead > 0).float().mean(1), step)
            else:
                over_own = logits.gather(2, targets[..., None]) - logits.gather(2, labels[..., None])
                reward, merit = lead + over_own[..., 0], lead.mean(1)
            adam.ascend(reward.sum())
            with torch.no_grad():
                family.project(parameters)
            history.append(merit.detach())
        settled = {name: value.detach() for name, value in parameters.items()}
        return replace(
            batch, parameters=settled, radius=radius, merit=torch.stack(history[-max(steps // 4, 6) :]).mean(0)
        )

    @staticmethod
    def _control(family: Family, radius: Tensor, success: Tensor, step: int) -> Tensor:
        if step < _WARM_UP:
            return radius
        error = SUCCESS - success
        # Early failures mostly mean that the direction is not found yet, so they count for less.
        error = torch.where(error < 0, 2 * error, error if step >= 3 * _WARM_UP else error / 2)
        return (radius * torch.exp(_RADIUS_STEP * error)).clamp(family.radii[0], family.radii[2])


class _Adam:
    """Adam with Neural Cleanse's betas (0.5, 0.9). torch.optim would import the compiler, which takes seconds."""

    def __init__(self, parameters: list[Tensor], rate: float) -> None:
        self._parameters, self._rate, self._steps = parameters, rate, 0
        self._moments = [(torch.zeros_like(p), torch.zeros_like(p)) for p in parameters]

    def ascend(self, reward: Tensor) -> None:
        gradients = torch.autograd.grad(reward, self._parameters)
        self._steps += 1
        rate = self._rate * (1 - 0.9**self._steps) ** 0.5 / (1 - 0.5**self._steps)
        with torch.no_grad():
            for parameter, gradient, (mean, square) in zip(self._parameters, gradients, self._moments, strict=True):
                finite = gradient.nan_to_num(0, 0, 0)
                parameter.addcdiv_(
                    mean.lerp_(finite, 0.5), square.lerp_(finite.square(), 0.1).sqrt() + 1e-12, value=rate
                )
