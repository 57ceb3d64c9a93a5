"""TED (Mo et al., IEEE S&P 2024): at each layer, the rank of the nearest clean image of the predicted class.

A clean input sits among its class all the way through; a triggered one joins its target late.

Departures:
- Layers are pooled to a 4x4 grid, not fully flattened, which keeps screening near the cost of inference.
- The bank holds every clean image under its label, so that a weak model still has members in every class.
- An input that is far from its nearest classmate gets the worst rank, as in TED++ (arXiv 2510.14299).
- For text it takes the mean rank of the k nearest classmates; the paper does not say how it joins them.
- The outlier score is the Mahalanobis form of PCA, on the logarithm of the ranks.
"""

import torch
from torch import Tensor

from auditor.models.features import Whitener
from auditor.screens.traces import Trace

_SHRINKAGE = 0.3
_REACH = 1.5  # TED++ uses 1; with 20 images a class that marks too many clean inputs as far off


class Bank:
    def __init__(self, clean: Trace, labels: Tensor, neighbours: int | None = None) -> None:
        """`neighbours` is the k of the text form."""
        self._members, self._labels, self._neighbours = clean.grids, labels, min(neighbours or 1, len(labels))
        classmates = (labels[:, None] == labels) & ~torch.eye(len(labels), dtype=torch.bool)
        self._reaches = [
            (1 if neighbours else _REACH)
            * torch.cdist(grid, grid).masked_fill(~classmates, torch.nan).nanmedian(1).values.nan_to_num(torch.inf)
            for grid in clean.grids
        ]

    def ranks(self, inputs: Trace) -> Tensor:
        """(inputs, layers): how many members of other classes are nearer than the nearest of the predicted class."""
        strangers = inputs.predicted[:, None] != self._labels
        layers = []
        for grid, members, reach in zip(inputs.grids, self._members, self._reaches, strict=True):
            distances = torch.cdist(grid, members)
            nearest, which = distances.masked_fill(strangers, torch.inf).topk(self._neighbours, largest=False)
            nearer = ((distances[:, None] < nearest[..., None]) & strangers[:, None]).sum(2)
            layers.append(torch.where(nearest > reach[which], len(members) - 1, nearer).float().mean(1))
        return torch.stack(layers, 1)


class OutlierScore:
    def __init__(self, clean_ranks: Tensor) -> None:
        values = clean_ranks.log1p()
        self._mean, self._scale = values.mean(0), values.std(0) + 0.2  # a layer's clean ranks may all be 0
        self._whiten = Whitener.fit((values - self._mean) / self._scale, _SHRINKAGE)

    def __call__(self, ranks: Tensor) -> Tensor:
        # A rank better than usual is no sign of a trigger.
        return self._whiten(((ranks.log1p() - self._mean) / self._scale).relu()).norm(dim=1)
