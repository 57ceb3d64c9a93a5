"""The images that unlearning trains on: varied clean ones, and the same ones under variants of a trigger.

A recovered trigger is the smallest that works, and the real one is larger and different in detail. So each is
regrown at several sizes, and mixed with noise wherever it acts.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.data.augment import shifted
from auditor.loading.subject import Subject
from auditor.search.batch import Batch
from auditor.search.effort import Effort, Round
from auditor.search.optimiser import STRONG, Optimiser
from auditor.triggers import SPARED, Trigger
from auditor.triggers.splice import DONORS, Splice

_SIZES = (1.0, 2.0, 5.0)
_REGROWTH = Round(len(_SIZES), 25, 3)
_NOISE = 0.2  # at most, as a share of the image times its opacity
_BYSTANDERS = 0.02  # the weight of the classes that a trigger spares


def varied(images: Tensor) -> Tensor:
    """The original model labels these, so a change need not keep the class."""
    flipped = images.flip(3).where(_each(images) < 0.4, images)
    moved = torch.cat([shifted(part, *torch.randint(-4, 5, (2,)).tolist()) for part in flipped.chunk(4)])
    gain = 1 + 0.2 * torch.randn(len(images), 1, 1, 1) + 0.05 * torch.randn(*images.shape[:2], 1, 1)
    return (moved * gain).clamp(0, 1)


def mixed(images: Tensor, count: int) -> Tensor:
    first, second = (varied(images[torch.randint(len(images), (count,))]) for _ in range(2))
    return first.lerp(second, (_each(first) - 0.5).relu())


class Variants:
    def __init__(self, data: Subject, trigger: Trigger) -> None:
        self.goals, self._images = torch.tensor(trigger.goals), data.clean.inputs
        self._victims = (self.goals[data.labels] != SPARED) + _BYSTANDERS
        self._batch, self._donors = Batch.of(trigger), None
        self._sizes = Batch.join(*(self._batch.with_radius(size * trigger.radius) for size in _SIZES))
        if isinstance(trigger.family, Splice):
            donor = int(data.task.answers(data.model.outputs(trigger.parameters["donors"][0]).mean(0)))
            self._donors = torch.cat([self._images[data.labels == donor], trigger.parameters["donors"][0]])

    def regrow(self, optimiser: Optimiser) -> None:
        """Adds the forms of the trigger that work best on the optimiser's model."""
        if self._donors is None:
            regrowth = Effort.for_cost(optimiser.model.cost).scaled(_REGROWTH)
            regrown = optimiser.move(STRONG, self._sizes.to(optimiser.model.device), regrowth.steps, regrowth.images)
            self._batch = Batch.join(self._batch, regrown.to(torch.device("cpu")))

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """The same images without and with a trigger."""
        plain = varied(self._images[torch.multinomial(self._victims, count, replacement=True)])
        batch = self._batch[torch.randint(len(self._batch), (count,))]

        def triggered(images: Tensor) -> Tensor:
            return batch.apply(images[:, None])[:, 0]

        if self._donors is not None:
            donors = varied(self._donors[torch.randint(len(self._donors), (count,))])[:, None]
            sides = torch.randint(4, (count,)).float()
            batch = replace(batch, parameters={"side": sides, "donors": donors.expand(-1, DONORS, -1, -1, -1)})
            return plain, triggered(plain)
        batch = replace(batch, radius=batch.radius * torch.exp(0.4 * torch.randn(count)))
        change = (triggered(plain) - plain).abs().mean((0, 1), keepdim=True)
        reach = F.max_pool2d((3 * change / (change.max() + 1e-9)).clamp(max=1), 3, 1, 1)
        opacity = reach * (_NOISE * _each(plain) / (reach.mean() + 1e-9)).clamp(max=1) * (_each(plain) < 0.6)
        noise = torch.rand_like(plain)
        noise = noise.where(_each(plain) < 0.5, noise.round())
        return plain, triggered(plain.lerp(noise, opacity)).where(
            _each(plain) < 0.5, triggered(plain).lerp(noise, opacity)
        )


def _each(images: Tensor) -> Tensor:
    """A uniform number an image."""
    return torch.rand(len(images), 1, 1, 1)
