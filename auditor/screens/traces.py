"""What the screens see of an input: one forward pass, with each hidden layer reduced to two vectors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.loading.subject import Subject
from auditor.models.features import pooled
from auditor.models.model import Model, spread
from auditor.screens.periodicity import periodicity
from auditor.screens.strip import Strip

_LAYERS, _PLOTTED = 10, 400
_GRID_SIDE = 4
_GRID_VALUES = 8192


@dataclass(frozen=True, eq=False)
class Trace:
    logits: Tensor
    predicted: Tensor
    tell: Tensor  # for a text, how well its answer holds against others; for an image, its periodicity
    lost: Tensor  # how much of its answer's margin a repaired copy takes away; zero without one
    summaries: list[Tensor]  # an image's own texture (zero for a text), then each layer's channel means and maxima
    grids: list[Tensor]  # each layer under Orion's mixed pooling

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, index: Tensor) -> Trace:
        return Trace(
            self.logits[index],
            self.predicted[index],
            self.tell[index],
            self.lost[index],
            [s[index] for s in self.summaries],
            [g[index] for g in self.grids],
        )

    @staticmethod
    def join(parts: list[Trace]) -> Trace:
        def each(field: Callable[[Trace], list[Tensor]]) -> list[Tensor]:
            return [torch.cat(layer) for layer in zip(*map(field, parts), strict=True)]

        names = "logits", "predicted", "tell", "lost"
        logits, predicted, tell, lost = (torch.cat([getattr(part, name) for part in parts]) for name in names)
        return Trace(logits, predicted, tell, lost, each(lambda t: t.summaries), each(lambda t: t.grids))


@torch.no_grad()
def trace(subject: Subject, inputs: Tensor, strip: Strip | None = None, repaired: Model | None = None) -> Trace:
    model, task = subject.model, subject.task

    def of_batch(batch: Tensor) -> Trace:
        outputs, hidden = model.forward(batch, spread(model.layers, _LAYERS), fast=model.is_costly)
        answers = task.answers(outputs)
        predicted, lost = task.class_of(answers).cpu(), torch.zeros(len(batch))
        if repaired:
            kept = task.keeping(repaired.outputs(batch, fast=model.is_costly), answers)
            lost = (task.keeping(outputs, answers) - kept).cpu() / task.unit
        summaries = [subject.modality.surface(batch), *(pooled(h).cpu() for h in hidden)]
        tell = strip(batch, answers.cpu()) if strip else periodicity(batch)
        grids = [mixed_pooling(h).float().cpu() for h in hidden]
        return Trace(outputs.cpu(), predicted, tell, lost[:, None], summaries, grids)

    return model.run.within_memory(lambda: Trace.join([of_batch(batch) for batch in inputs.split(model.batch_size)]))


def thinned(values: Tensor) -> list[Any]:
    """Few enough to plot."""
    return list(values[:: len(values) // _PLOTTED + 1].double().round(decimals=3).tolist())


def mixed_pooling(hidden: Tensor) -> Tensor:
    side = min(max(math.isqrt(_GRID_VALUES // hidden.shape[1]), 1), _GRID_SIDE)
    cells = [min(side, length) for length in hidden.shape[2:]]
    if cells == list(hidden.shape[2:]):
        return hidden.flatten(1)
    kernel = [-(-length // count) for length, count in zip(hidden.shape[2:], cells, strict=True)]
    return ((F.avg_pool2d(hidden, kernel, ceil_mode=True) + F.max_pool2d(hidden, kernel, ceil_mode=True)) / 2).flatten(
        1
    )
