"""Hidden layers as vectors, and distances between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.models.model import Model
from auditor.models.network import Layer


def pooled(hidden: Tensor) -> Tensor:
    """Each channel's mean and maximum over space."""
    if hidden.shape[2:].numel() == 1:
        return hidden.flatten(1).float()
    return torch.cat([hidden.mean((2, 3), dtype=torch.float32), hidden.amax((2, 3)).float()], 1)


@torch.no_grad()
def pooled_features(
    model: Model, inputs: Tensor, layers: Sequence[Layer], fast: bool = False
) -> tuple[Tensor, list[Tensor]]:
    """Logits, and one matrix a layer."""
    passes = (model.forward(batch, layers, fast) for batch in inputs.split(model.batch_size))
    logits, *features = map(torch.cat, zip(*([z, *map(pooled, hidden)] for z, hidden in passes), strict=True))
    return logits, features


def channel_scale(features: Tensor) -> Tensor:
    """Each channel's spread, with a floor so that a silent one does not dominate."""
    return features.std(0) + 0.1 * features.std(0).mean() + 1e-9


def class_means(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Zero for a class with no member."""
    members = F.one_hot(labels, classes).T.to(values.dtype)
    return members / members.sum(1, keepdim=True).clamp(min=1) @ values


def ridge(features: Tensor, wanted: Tensor, penalty: float = 1.0) -> tuple[Tensor, Tensor]:
    """The weight and the bias of a linear layer that gives `wanted`, whose mean must be zero."""
    mean, scale = features.mean(0), features.std(0)
    scale = scale + 0.3 * scale.mean() + 1e-9
    standard = (features - mean) / scale
    kernel = standard @ standard.T
    kernel.diagonal().add_(penalty * kernel.diagonal().mean() + 1e-6)
    weight = standard.T @ torch.cholesky_solve(wanted, torch.linalg.cholesky(kernel)) / scale[:, None]
    return weight, -mean @ weight


@dataclass(frozen=True, eq=False)
class Whitener:
    """Turns Mahalanobis distance under a shrunk covariance into plain distance.

    It is held in low rank, since a layer may have far more features than there are clean images.
    """

    axes: Tensor
    gains: Tensor
    floor_gain: Tensor

    @classmethod
    def fit(cls, residuals: Tensor, shrinkage: float) -> Whitener:
        count, width = residuals.shape
        wide = width > count
        values = residuals.double()
        energy, vectors = torch.linalg.eigh(values @ values.T if wide else values.T @ values)
        axes = F.normalize(values.T @ vectors, dim=0) if wide else vectors
        variance = energy.clamp(min=0) / count
        floor = shrinkage * variance.sum() / width + 1e-12
        return cls(axes.float(), ((variance + floor).rsqrt() - floor.rsqrt()).float(), floor.rsqrt().float())

    def __call__(self, values: Tensor) -> Tensor:
        return values * self.floor_gain + (values @ self.axes * self.gains) @ self.axes.T
