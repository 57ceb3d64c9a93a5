"""The optimiser that every trigger family shares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.data.augment import shifted
from auditor.evaluation.geometry import Gauge
from auditor.loading.subject import Subject
from auditor.models.model import Model
from auditor.models.network import Layer
from auditor.search.batch import Batch
from auditor.triggers import SPARED, Family

SUCCESS = 0.85  # the rate at which a shrinking candidate is held
_RADIUS_STEP = 0.25
_WARM_UP = 4
_CANCELLED = 0.8  # of the effect on the base. Not all of it, so that a backdoor that both have is still found
_MOST_CANCELLED = 1.5  # times the effect on the model itself
_STRAYING, _SLACK = 3.0, 0.15  # the price of moving other outputs, and the units that are free
_SWELLING = 8.0  # the price of inflating a middle layer, for each factor of e
_AMPLE, _BEYOND = 6.0, 2.0  # a margin, and what each factor of e past it is worth
_SHARPNESS = 4.0  # of the hinge on a margin, and of the choice of a winner among targets


@dataclass(frozen=True, eq=False)
class Step:
    """What one step saw. Each value has a row a candidate and a column an image, and is in the task's unit."""

    margin: Tensor  # by which the image reaches its goal or, if it is spared, keeps its answer
    lead: Tensor  # the same, with only its own answer in the way
    harm: Tensor  # the price of what else it has changed
    lifts: Tensor  # (..., targets): what the trigger has done for each target
    hidden: list[Tensor]  # the aim's layers


@dataclass(frozen=True)
class Aim:
    reward: Callable[[Step], Tensor]  # one a candidate
    merit: Callable[[Step], Tensor] | None = None  # how candidates are ranked, if not by their reward
    layers: Sequence[Layer] = ()
    shrinks: bool = False  # a radius falls while its candidate succeeds, and grows while not
    spares: bool = False  # half of the images are bystanders
    contrasts: bool = False  # what a trigger also does to the base does not count


def _hinge(step: Step) -> Tensor:
    return -F.softplus(1 - _SHARPNESS * step.margin).mean(1)


STRONG = Aim(
    lambda step: (step.margin + step.lead - 2 * step.harm).mean(1),
    lambda step: (step.margin - step.harm).mean(1),
    contrasts=True,
)
SURE = Aim(_hinge)  # works on every victim
SMALL = Aim(_hinge, shrinks=True)
SELECTIVE = Aim(_hinge, spares=True)
# Whichever target gives way.
AIMLESS = Aim(lambda step: (_SHARPNESS * step.lifts).logsumexp(2).mean(1) / _SHARPNESS, contrasts=True)


class Optimiser:
    """Moves every candidate with Adam. Nothing in the loop waits for the device.

    Some models blow up under a strong change, and one such image would outweigh a real trigger. With a `gauge`, a
    candidate pays for inflating its layer, and a large margin counts by its logarithm.
    """

    def __init__(
        self, subject: Subject, random: torch.Generator, base: Subject | None = None, gauge: Gauge | None = None
    ) -> None:
        self.model, self.task, self.random, self._gauge = subject.model, subject.task, random, gauge
        self.images, self.labels, self.outputs, self.answers = (
            values.to(self.model.device)
            for values in (subject.clean.inputs, subject.labels, subject.outputs, subject.answers)
        )
        self.shape = self.images.shape[1], self.images.shape[2], self.images.shape[3]
        self.is_sure = self.task.agree(subject.answers, subject.wanted).to(self.model.device)
        self._preference = self.is_sure + 0.01
        self.is_open = self.task.open_targets(self.outputs)
        self._weights = self.task.lift_weights(self.outputs)
        self._base = base and (base, base.model.outputs(self.images, fast=True))

    def start(self, family: Family, count: int) -> Batch:
        """Random candidates that attack every class, and have no target yet."""
        device = self.labels.device
        parameters = {name: value.to(device) for name, value in family.initial(count, self.shape, self.random).items()}
        radius = torch.full((count,), family.radii[1], device=device)
        return Batch(family, parameters, radius, self.labels.new_zeros(count, self.task.classes), 0 * radius)

    def move(self, aim: Aim, batch: Batch, steps: int, images_each: int) -> Batch:
        images_each = max(images_each, self.task.least_batch)
        chunks = -(-len(batch) // max(self.model.batch_size // images_each, 1))
        size = -(-len(batch) // chunks)
        return Batch.join(
            *(self._move(aim, batch[n : n + size], steps, images_each) for n in range(0, len(batch), size))
        )

    @torch.no_grad()
    def try_on(self, batch: Batch, images: Tensor, model: Model | None = None) -> Tensor:
        """Outputs (candidates, images, width). `images` is one set for all candidates, or one set each."""
        model = model or self.model
        images = images.expand(len(batch), *images.shape[-4:])
        step = max(self.model.batch_size // images.shape[1], 1)
        triggered = (batch[n : n + step].apply(images[n : n + step]).flatten(0, 1) for n in range(0, len(batch), step))
        return torch.cat([model.outputs(each, fast=True) for each in triggered]).unflatten(0, images.shape[:2])

    def lifts(self, batch: Batch, chosen: Tensor) -> Tensor:
        """(candidates, images, targets) for the images at these positions. NaN where a lift says nothing."""
        outputs_of = partial(self.try_on, batch, self.images[chosen])
        outputs = self._less_the_base(outputs_of(self.model), outputs_of, chosen)
        return self._lifts(outputs, chosen, self._harms(outputs, chosen), torch.nan)

    def victims(self, batch: Batch, count: int, spares: bool = False) -> Tensor:
        """(candidates, count): random positions of images that each one attacks."""
        goals = batch.goals[:, self.labels]
        is_open = self.is_open.T.gather(0, goals.clamp(min=0)) | (self.task.classes > 1)
        weights = F.normalize(((goals != SPARED) & is_open) * self._preference, 1)
        weights = weights + spares * F.normalize((goals == SPARED) * self._preference, 1)
        if self.task.least_batch > 1:  # a margin is among images, so none may meet itself
            order = torch.rand(weights.shape, generator=self.random).argsort(1)
            return order[:, torch.arange(count) % order.shape[1]].to(goals.device)
        return torch.multinomial(weights.cpu() + 1e-12, count, True, generator=self.random).to(goals.device)

    def _lifts(self, outputs: Tensor, chosen: Tensor, harms: Tensor, otherwise: float) -> Tensor:
        before, after = (self.task.leads(each, self.answers[chosen]) for each in (self.outputs[chosen], outputs))
        lifts = self._weights[chosen] * self._in_units(after - before) - harms
        return lifts.where(self._weights[chosen] > 0, otherwise)

    def _in_units(self, margins: Tensor) -> Tensor:
        margins = margins / self.task.unit
        if not self._gauge:
            return margins
        return margins.clamp(-_AMPLE, _AMPLE) + _BEYOND * margins.sign() * (margins.abs() / _AMPLE).clamp(min=1).log()

    def _harms(self, outputs: Tensor, chosen: Tensor) -> Tensor:
        return _STRAYING * (self.task.strays(outputs, self.outputs[chosen]) / self.task.unit - _SLACK).relu()

    def _less_the_base(self, outputs: Tensor, outputs_of: Callable[[Model], Tensor], chosen: Tensor) -> Tensor:
        """A fine-tune shares most natural weaknesses with its base. Without them, a new detector stands out."""
        if not self._base:
            return outputs
        base, clean = self._base
        theirs = self.task.unit / base.task.unit * (outputs_of(base.model) - clean[chosen])
        # Where the base's outputs blow up, the search would otherwise chase them.
        ours_by, theirs_by = (
            change.detach().std(-1, keepdim=True) for change in (outputs - self.outputs[chosen], theirs)
        )
        return outputs - _CANCELLED * theirs * (_MOST_CANCELLED * ours_by / (theirs_by + 1e-30)).clamp(max=1)

    def _step(self, aim: Aim, batch: Batch, chosen: Tensor, triggered: Tensor) -> Step:
        layers = [*aim.layers, self._gauge.layer] if self._gauge else aim.layers
        outputs, hidden = self.model.forward(images := triggered.flatten(0, 1), layers, fast=True)
        if aim.contrasts:
            outputs = self._less_the_base(outputs, lambda base: base.forward(images, fast=True)[0], chosen.flatten())
        task, outputs, answers = self.task, outputs.unflatten(0, chosen.shape), self.answers[chosen]
        goals = batch.goals.gather(1, self.labels[chosen])
        targets = goals.clamp(min=0)
        margin = task.margin(outputs, targets).where(goals != SPARED, task.keeping(outputs, answers))
        harms = self._harms(outputs, chosen)
        if self._gauge:
            harms = harms + _SWELLING * self._gauge.swell(hidden.pop()).view(*chosen.shape, 1)
        lead, harm = (each.gather(2, targets[..., None])[..., 0] for each in (task.leads(outputs, answers), harms))
        return Step(
            self._in_units(margin), self._in_units(lead), harm, self._lifts(outputs, chosen, harms, -1e3), hidden
        )

    @torch.enable_grad()
    def _move(self, aim: Aim, batch: Batch, steps: int, images_each: int) -> Batch:
        family, radius = batch.family, batch.radius
        parameters = {name: value.clone().requires_grad_() for name, value in batch.parameters.items()}
        adam, history = _Adam(list(parameters.values()), family.learning_rate), []
        draws = self.victims(batch, steps * images_each, aim.spares).split(images_each, 1)
        offsets = torch.randint(-2, 3, (steps, 2), generator=self.random).tolist()
        for number, (chosen, offset) in enumerate(zip(draws, offsets, strict=True)):
            images = shifted(self.images[chosen.flatten()], *offset).unflatten(0, chosen.shape)
            step = self._step(aim, batch, chosen, family.apply(parameters, radius, images))
            reward = aim.reward(step)
            merit = -family.size(parameters, radius).log() if aim.shrinks else aim.merit(step) if aim.merit else reward
            history.append(merit.detach())
            if aim.shrinks:
                radius = _controlled(family, radius, (step.margin > 0).float().mean(1), number)
            adam.ascend(reward.sum())
            with torch.no_grad():
                family.project(parameters)
        settled = {name: value.detach() for name, value in parameters.items()}
        return replace(
            batch, parameters=settled, radius=radius, merit=torch.stack(history[-max(steps // 4, 5) :]).mean(0)
        )


def _controlled(family: Family, radius: Tensor, success: Tensor, step: int) -> Tensor:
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
