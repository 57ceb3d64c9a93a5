"""Puts signals of any scale on one: how far past the clean samples' an input's worst layer lies."""

import torch
from torch import Tensor


class Surprise:
    """The worst layer's excess over what clean samples of the same confidence show.

    Clean samples look odd when the model is unsure of them. Triggered ones look odd while it is sure.
    """

    def __init__(self, values: Tensor, confidence: Tensor) -> None:
        self._trend = torch.linalg.pinv(_powers(confidence)) @ values
        self._scale = (values - _powers(confidence) @ self._trend).std(0) + 0.02
        self._middle, high = self._worst(values, confidence).quantile(torch.tensor([0.5, 0.95]))
        self._unit = (high - self._middle).clamp(min=0.3)

    def __call__(self, values: Tensor, confidence: Tensor) -> Tensor:
        return ((self._worst(values, confidence) - self._middle) / self._unit).relu()

    def _worst(self, values: Tensor, confidence: Tensor) -> Tensor:
        return ((values - _powers(confidence) @ self._trend) / self._scale).amax(1)


def _powers(confidence: Tensor) -> Tensor:
    return confidence[:, None] ** torch.arange(3)
