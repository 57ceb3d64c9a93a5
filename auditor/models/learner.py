"""A copy of a classifier whose weights can be trained."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.core.errors import InputError
from auditor.models.model import Model

Rates = Sequence[tuple[Sequence[Tensor], float]]  # tensors, with their learning rate
_LEAST_SCALE = 0.1  # of a bias, which may start at zero
_TRIAL, _CAUTION = 1e-5, 1.5  # the second is a further cut, for any model that needs one
_USUAL_TOUCHINESS = 100.0  # relative change of the logits over that of the weights; a ResNet-20 stays under it


def relative_rates(weights: list[Tensor], rate: float) -> Rates:
    """Exports fold scales into their weights, so each tensor moves in proportion to its own size."""
    sizes = (float(weight.detach().square().mean().sqrt()) for weight in weights)
    return [
        ([weight], rate * max(size, _LEAST_SCALE if weight.dim() < 2 else 1e-8))
        for weight, size in zip(weights, sizes, strict=True)
    ]


class Learner:
    """Batch norm keeps its stored statistics, which a small set could only spoil."""

    def __init__(self, model: Model) -> None:
        if model.network.no_gradient:
            raise InputError(f"this model cannot be trained, because {model.network.no_gradient}")
        network, self.weights = model.network.unfrozen()
        if not self.weights:
            raise InputError("this model cannot be trained: no weights were found in it")
        self.model = model.with_network(network)

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and the last hidden layer."""
        logits, hidden = self.model.forward(inputs, self.model.layers[-1:], fast=True)
        return logits, (hidden or [logits])[0].flatten(1).float()

    def rates(self, rate: float, inputs: Tensor) -> Rates:
        """A deep model feels a step far more than a shallow one, so a trial step decides how much of `rate` to use."""
        with torch.enable_grad():
            before = self.model.forward(inputs[:8])[0]
            loss = F.cross_entropy(before, before.argmin(1))
            gradients = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        with torch.no_grad():
            saved = [weight.clone() for weight in self.weights]
            for ([weight], step), gradient in zip(relative_rates(self.weights, _TRIAL), gradients, strict=True):
                weight += step * gradient.sign()
            touchiness = float((self.model.forward(inputs[:8])[0] - before).std() / before.std()) / _TRIAL
            for weight, value in zip(self.weights, saved, strict=True):
                weight.copy_(value)
        excess = max(touchiness / _USUAL_TOUCHINESS, 1)
        return relative_rates(self.weights, rate / excess / min(excess, _CAUTION))

    @torch.no_grad()
    def forget(self) -> None:
        """Shuffle each kernel. Unlike a fresh draw, that keeps the scales that folded normalisations rely on."""
        for weight in self.weights:
            if weight.dim() > 1:
                weight.copy_(weight.flatten()[torch.randperm(weight.numel())].view(weight.shape))

    def trained(self) -> Model:
        network = self.model.network.frozen()
        network.move(self.model.device)
        return self.model.with_network(network)
