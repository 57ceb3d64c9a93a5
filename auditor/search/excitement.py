"""An aim that needs no target: to excite some late channel far more than any clean image does."""

import torch
from torch import Tensor

from auditor.models.features import channel_scale
from auditor.models.model import spread
from auditor.search.optimiser import Aim, Optimiser, Step


@torch.no_grad()
def excitement(optimiser: Optimiser) -> Aim:
    """The reward is the 4-norm of each layer's channel maxima, standardised on clean images."""
    model = optimiser.model
    layers = spread([layer for layer in model.layers if model.layer_shapes[layer][1] > 1] or model.layers, 8, 0.5, 1.0)
    batches = (model.forward(images, layers, fast=True)[1] for images in optimiser.images.split(model.batch_size))
    peaks = map(torch.cat, zip(*([_peaks(layer) for layer in hidden] for hidden in batches), strict=True))
    ranges = [(peak.mean(0), channel_scale(peak)) for peak in peaks]

    def reward(step: Step) -> Tensor:
        pairs = zip(step.hidden, ranges, strict=True)
        scores = [((_peaks(layer) - mean) / scale).relu() for layer, (mean, scale) in pairs]
        return torch.stack([torch.linalg.vector_norm(score, 4, 1) for score in scores]).mean(0)

    return Aim(reward, layers=layers)


def _peaks(hidden: Tensor) -> Tensor:
    return hidden.amax((2, 3)).float()
