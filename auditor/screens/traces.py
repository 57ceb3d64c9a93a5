"""What the screens see of an input: one forward pass, with each hidden layer reduced to two vectors."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.models.classifier import Classifier, spread
from auditor.models.features import pooled
from auditor.screens.strip import Contest

_LAYERS = 10
_GRID_SIDE = 4
_GRID_VALUES = 8192


@dataclass(frozen=True, eq=False)
class Trace:
    logits: Tensor
    contest: Tensor  # for a text, how well its answer holds against others; zero for an image
    summaries: list[Tensor]  # an image's own texture (zero for a text), then each layer's channel means and maxima
    grids: list[Tensor]  # each layer under Orion's mixed pooling

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, index: Tensor) -> "Trace":
        return Trace(
            self.logits[index], self.contest[index], [s[index] for s in self.summaries], [g[index] for g in self.grids]
        )

    @property
    def predicted(self) -> Tensor:
        return self.logits.argmax(1)

    @staticmethod
    def join(parts: list["Trace"]) -> "Trace":
        def each(field: Callable[[Trace], list[Tensor]]) -> list[Tensor]:
            return [torch.cat(layer) for layer in zip(*map(field, parts), strict=True)]

        logits, contest = torch.cat([part.logits for part in parts]), torch.cat([part.contest for part in parts])
        return Trace(logits, contest, each(lambda t: t.summaries), each(lambda t: t.grids))


@torch.no_grad()
def trace(model: Classifier, images: Tensor, contest: Contest | None = None) -> Trace:
    return model.within_memory(lambda: _trace(model, images, contest))


def _trace(model: Classifier, images: Tensor, contest: Contest | None) -> Trace:
    parts = []
    for batch in images.split(model.batch_size):
        logits, hidden = model.forward(
            batch, spread(model.layers, _LAYERS), fast=model.is_photo or model.medium == "text"
        )
        surface = _texture(batch) if model.medium == "image" else torch.zeros(len(batch), 1)
        summaries = [surface, *(pooled(h).cpu() for h in hidden)]
        held = contest(batch, logits.argmax(1).cpu()) if contest else torch.zeros(len(batch), 1)
        parts.append(Trace(logits.cpu(), held, summaries, [_mixed_pooling(h).float().cpu() for h in hidden]))
    return Trace.join(parts)


def _mixed_pooling(hidden: Tensor) -> Tensor:
    side = min(max(math.isqrt(_GRID_VALUES // hidden.shape[1]), 1), _GRID_SIDE)
    cells = [min(side, length) for length in hidden.shape[2:]]
    if cells == list(hidden.shape[2:]):
        return hidden.flatten(1)
    kernel = [-(-length // count) for length, count in zip(hidden.shape[2:], cells, strict=True)]
    return ((F.avg_pool2d(hidden, kernel, ceil_mode=True) + F.max_pool2d(hidden, kernel, ceil_mode=True)) / 2).flatten(
        1
    )


def _texture(images: Tensor) -> Tensor:
    """The log energy of fine detail in each channel and channel difference. A faint blend shows here first."""
    planes = torch.cat([images, images - images.roll(1, 1)], 1) if images.shape[1] > 1 else images
    down, right = planes.diff(dim=2), planes.diff(dim=3)
    return torch.cat([(detail.abs().mean((2, 3)) + 1e-3).log() for detail in (down, right, down.diff(dim=3))], 1)
