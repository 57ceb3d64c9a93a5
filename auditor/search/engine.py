"""The optimiser that every trigger family shares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.data.augment import shifted
from auditor.models.classifier import Classifier
from auditor.models.network import Layer
from auditor.search.arms import Arms
from auditor.triggers import SPARED, Family

SUCCESS = 0.85  # the rate at which a shrinking arm is held
_RADIUS_STEP = 0.25
_WARM_UP = 4
_ATTENDED, _ATTENDED_PHOTOS = 96, 8
_IGNORED = -0.5  # a place that is ignored even more than this is no better for a trigger


@dataclass(frozen=True)
class Objective:
    """A reward for each arm from (logits, hidden layers, the clean logits of the same images), in place of the goal."""

    reward: Callable[[Tensor, list[Tensor], Tensor], Tensor]
    layers: Sequence[Layer] = ()


class _Aim(Enum):
    SMALL, STRONG, SELECTIVE = range(3)


def margin(logits: Tensor, targets: Tensor) -> Tensor:
    """The target's logit less the best other one."""
    index = targets[..., None]
    return logits.gather(-1, index)[..., 0] - logits.scatter(-1, index, -torch.inf).amax(-1)


class Engine:
    """Moves every arm with Adam, on the search half of the clean set. Nothing in the loop waits for the device."""

    def __init__(self, model: Classifier, images: Tensor, labels: Tensor) -> None:
        self.model, self.images, self.labels = model, images.to(model.device), labels.to(model.device)
        self.random = torch.Generator()
        self.logits = model.logits(self.images, fast=model.is_photo)
        predicted = self.logits.argmax(1)
        # Margins are stated in this unit, so that they compare across models.
        self.typical_margin = max(float(margin(self.logits, predicted).median()), 1e-6)
        self._preference = (predicted == self.labels) + 0.01
        self._attention = self._attention_map()

    def start(self, family: Family, goals: Tensor) -> Arms:
        parameters = {
            name: value.to(goals.device)
            for name, value in family.initial(len(goals), self.model.shape, self.random).items()
        }
        radius = torch.full((len(goals),), family.radii[1], device=goals.device)
        return Arms(family, parameters, radius, goals, torch.zeros_like(radius))

    def shrink(self, arms: Arms, steps: int, batch: int) -> Arms:
        """Look for the smallest trigger that works: a radius falls while its arm succeeds, and grows while not."""
        return self._in_chunks(arms, steps, batch, _Aim.SMALL)

    def push(self, arms: Arms, steps: int, batch: int, objective: Objective | None = None) -> Arms:
        """Look for the strongest trigger of a fixed size."""
        return self._in_chunks(arms, steps, batch, objective or _Aim.STRONG)

    def focus(self, arms: Arms, steps: int, batch: int) -> Arms:
        """Look for a trigger of a fixed size that works on its victims and leaves every other class alone."""
        return self._in_chunks(arms, steps, batch, _Aim.SELECTIVE)

    @torch.no_grad()
    def try_on(self, arms: Arms, images: Tensor) -> Tensor:
        """Logits (arms, images, classes). `images` is one set for all arms, or one set an arm."""
        images = images.expand(len(arms), *images.shape[-4:])
        step = max(self.model.batch_size // images.shape[1], 1)
        armed = (arms[n : n + step].apply(images[n : n + step]).flatten(0, 1) for n in range(0, len(arms), step))
        return torch.cat([self.model.logits(batch, fast=True) for batch in armed]).unflatten(0, images.shape[:2])

    def gains(self, arms: Arms, count: int) -> Tensor:
        """(arms, classes): how far each arm lifts each class over the true one, on `count` images."""
        chosen = torch.randperm(len(self.images), generator=self.random)[:count].to(self.labels.device)
        return self.lift(arms, chosen).mean(1)

    def lift(self, arms: Arms, chosen: Tensor) -> Tensor:
        change = self.try_on(arms, self.images[chosen]) - self.logits[chosen]
        return (change - change.gather(2, self.labels[chosen].expand(len(arms), -1)[..., None])) / self.typical_margin

    def saliency(self, masks: Tensor) -> Tensor:
        """For each mask, the log of how much the model attends there on clean images, where 0 is average."""
        weights = masks.flatten(1) + 1e-12
        return (weights @ self._attention / weights.sum(1)).log().clamp(min=_IGNORED)

    @torch.enable_grad()
    def _attention_map(self) -> Tensor:
        total = torch.full_like(self.images[0, 0], 1e-30)
        attended = self.images[: _ATTENDED_PHOTOS if self.model.is_photo else _ATTENDED]
        for batch in () if self.model.network.no_gradient else attended.split(self.model.batch_size):
            x = batch.clone().requires_grad_()
            logits = self.model.forward(x, fast=True)[0]
            (gradient,) = torch.autograd.grad((logits.amax(1) - logits.mean(1)).sum(), x)
            total += gradient.nan_to_num(0, 0, 0).square().sum((0, 1))
        attention = total.sqrt().flatten()
        return (attention / attention.mean()).clamp(min=1e-3)

    def _in_chunks(self, arms: Arms, steps: int, batch: int, aim: _Aim | Objective) -> Arms:
        chunks = -(-len(arms) // max(self.model.batch_size // batch, 1))
        size = -(-len(arms) // chunks)
        return Arms.join(*(self._optimise(arms[n : n + size], steps, batch, aim) for n in range(0, len(arms), size)))

    @torch.enable_grad()
    def _optimise(self, arms: Arms, steps: int, batch: int, aim: _Aim | Objective) -> Arms:
        family, radius = arms.family, arms.radius
        parameters = {name: value.clone().requires_grad_() for name, value in arms.parameters.items()}
        adam = _Adam(list(parameters.values()), family.learning_rate)
        is_victim = arms.goals[:, self.labels] != SPARED
        weights = F.normalize(is_victim * self._preference, 1)
        if aim is _Aim.SELECTIVE:
            weights = weights + F.normalize(~is_victim * self._preference, 1)
        draws = torch.multinomial(weights.cpu() + 1e-9, steps * batch, True, generator=self.random).to(radius.device)
        offsets = torch.randint(-2, 3, (steps, 2), generator=self.random).tolist()
        history = []
        for step, (chosen, offset) in enumerate(zip(draws.split(batch, 1), offsets, strict=True)):
            images = shifted(self.images[chosen.flatten()], *offset).unflatten(0, chosen.shape)
            armed = family.apply(parameters, radius, images).flatten(0, 1)
            logits, hidden = self.model.forward(armed, aim.layers if isinstance(aim, Objective) else (), fast=True)
            logits = logits.unflatten(0, chosen.shape) / self.typical_margin
            labels = self.labels[chosen]
            targets = arms.goals.gather(1, labels).where(is_victim.gather(1, chosen), labels)
            lead = margin(logits, targets)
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
            arms, parameters=settled, radius=radius, merit=torch.stack(history[-max(steps // 4, 6) :]).mean(0)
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
