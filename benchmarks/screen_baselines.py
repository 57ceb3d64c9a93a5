"""STRIP and Beatrix, as baselines for the input screens. Higher scores are more suspect."""

import torch
from torch import Tensor

from auditor.models.model import Model, spread

_OVERLAYS = 8  # STRIP's authors use 100
_POWERS = 4  # Beatrix's authors use 8
_MOST_CHANNELS = 128
_MAD_REACH = 10


def strip(model: Model, clean: Tensor, images: Tensor) -> Tensor:
    """STRIP (Gao et al., 2019): a triggered input keeps its low entropy under overlaid clean images."""
    overlays = (model.outputs((images + overlay).clamp(0, 1), fast=True).softmax(1) for overlay in clean[:_OVERLAYS])
    return -torch.stack([torch.special.entr(probabilities).sum(1) for probabilities in overlays]).mean(0).cpu()


def beatrix(model: Model, clean: Tensor, labels: Tensor, images: Tensor) -> Tensor:
    """Beatrix (Ma et al., 2023): how far a late layer's Gram matrices leave the predicted class's range."""
    reference, (grams, predicted) = _grams(model, clean)[0], _grams(model, images)
    scores = torch.zeros(len(images))
    for label in labels.unique():
        middle = reference[labels == label].median(0).values
        reach = _MAD_REACH * (reference[labels == label] - middle).abs().median(0).values
        overshoot = ((grams[predicted == label] - middle).abs() - reach).relu()
        scores[predicted == label] = (overshoot / (middle.abs() + reach + 1e-6)).mean(1)
    return scores


@torch.no_grad()
def _grams(model: Model, images: Tensor) -> tuple[Tensor, Tensor]:
    layer = spread([layer for layer in model.layers if model.layer_shapes[layer][1] > 1] or model.layers, 1, 1.0)
    grams, predicted = [], []
    for batch in images.split(model.batch_size):
        logits, (hidden,) = model.forward(batch, layer)
        maps = hidden.flatten(2)[:, :_MOST_CHANNELS].abs().cpu()
        rows, columns = torch.triu_indices(maps.shape[1], maps.shape[1])
        grams.append(torch.cat([(maps**p @ maps.mT**p)[:, rows, columns] ** (1 / p) for p in range(1, _POWERS + 1)], 1))
        predicted.append(logits.argmax(1).cpu())
    return torch.cat(grams), torch.cat(predicted)
