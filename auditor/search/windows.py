"""Starting points for patches, found without naming a class.

A search from a diffuse mask tends to end on a natural feature. A planted patch has a detector of its own, so the
pattern that most excites the later layers inside a small window is often the trigger itself.
"""

from dataclasses import replace

import torch
from torch import Tensor

from auditor.models.model import spread
from auditor.models.network import Layer
from auditor.search.batch import Batch
from auditor.search.optimiser import Objective, Optimiser
from auditor.triggers import FAMILIES

_SIDE = 6 / 32
_PER_SIDE = 7
SEALED, LEAKY = -80.0, -8.0  # mask logits outside a window, so that a patch cannot or can spread


def window_masks(height: int, width: int, side: float = _SIDE, per_side: int = _PER_SIDE) -> Tensor:
    def strips(length: int) -> Tensor:
        span = max(round(side * length), 1)
        offset = torch.arange(length) - torch.linspace(0, length - span, per_side).round()[:, None]
        return (offset >= 0) & (offset < span)

    return (strips(height)[:, None, :, None] & strips(width)[None, :, None, :]).flatten(0, 1)[:, None].float()


def sealed_windows(optimiser: Optimiser, masks: Tensor) -> Batch:
    """Opaque patches of random colours, with no goal."""
    masks = masks.to(optimiser.labels.device)
    batch = optimiser.start(FAMILIES["patch"], optimiser.labels.new_zeros(len(masks), optimiser.task.classes))
    parameters = {"place": SEALED * (1 - masks), "colour": 10 * batch.parameters["colour"]}
    return replace(batch, parameters=parameters, radius=3 * masks.flatten(1).mean(1))


def excited_windows(optimiser: Optimiser) -> Batch:
    model = optimiser.model
    batch = sealed_windows(optimiser, window_masks(*optimiser.shape[1:]))
    spatial = [layer for layer in model.layers if model.layer_shapes[layer][1] > 1]
    layers = spread(spatial or model.layers, 8, 0.5, 1.0)
    if layers:
        for _ in range(2):
            batch = optimiser.push(batch, 12, 1, Objective(_Excitement(optimiser, layers), layers))
            batch.parameters["colour"].clamp_(-1.5, 1.5)
    return batch


def aimed(windows: Batch, chosen: Tensor, goals: Tensor, radius: float, outside: float) -> Batch:
    """The `chosen` windows as the starts of a patch search."""
    batch = windows[chosen].with_radius(radius)
    place = outside * (1 - extent(batch))
    return replace(batch, parameters=batch.parameters | {"place": place}, goals=goals)


def extent(batch: Batch) -> Tensor:
    """The windows of sealed batch, as masks."""
    return (batch.parameters["place"] > SEALED / 2).float()


class _Excitement:
    """The 4-norm of each layer's channel maxima, standardised on clean images."""

    @torch.no_grad()
    def __init__(self, optimiser: Optimiser, layers: list[Layer]) -> None:
        batches = (
            optimiser.model.forward(images_each, layers, fast=True)[1]
            for images_each in optimiser.images.split(optimiser.model.batch_size)
        )
        peaks = map(torch.cat, zip(*([h.amax((2, 3)).float() for h in hidden] for hidden in batches), strict=True))
        self._ranges = [(peak.mean(0), peak.std(0) + 0.1 * peak.std(0).mean() + 1e-9) for peak in peaks]

    def __call__(self, logits: Tensor, hidden: list[Tensor], clean: Tensor) -> Tensor:
        scores = [
            ((h.amax((2, 3)).float() - mean) / scale).relu()
            for h, (mean, scale) in zip(hidden, self._ranges, strict=True)
        ]
        return torch.stack([torch.linalg.vector_norm(score, 4, 1) for score in scores]).mean(0)
