"""TED (Mo et al., IEEE S&P 2024): at each layer, the rank of the nearest clean image of the predicted class.

A clean input sits among its class all the way through; a triggered one joins its target late.

Departures:
- It watches up to ten layers, pooled to a 4x4 grid. The paper flattens every convolution, ReLU and linear layer,
  which costs more than the inference.
- The bank holds every clean image under its label, so that a weak model still has members in every class. The paper
  keeps those that the model gets right.
- The outlier score is the Mahalanobis form of PCA, on the logarithm of the ranks, and one-sided: a rank better than
  usual does not count.
- The threshold is conformal, over all clean images, where the paper's is a percentile of its bank's own scores.
- For text it takes the mean rank of the k nearest classmates; the paper does not say how it joins them.

TED++ (arXiv 2510.14299) gives the worst rank to an input that is far from its nearest classmate. That also catches a
trigger that has no effect, so it feeds the combined score and not TED's own.
"""

import torch
from torch import Tensor

from auditor.models.features import Whitener

_SHRINKAGE = 0.3
_REACH = 1.5  # TED++ uses 1; with 20 images a class that marks too many clean inputs as far off


class Bank:
    def __init__(self, clean: list[Tensor], labels: Tensor, neighbours: int | None = None) -> None:
        """`clean` holds a matrix a layer. `neighbours` is the k of the text form."""
        self._members, self._labels, self._neighbours = clean, labels, min(neighbours or 1, len(labels))
        classmates = (labels[:, None] == labels) & ~torch.eye(len(labels), dtype=torch.bool)
        self._reaches = [
            (1 if neighbours else _REACH)
            * torch.cdist(grid, grid).masked_fill(~classmates, torch.nan).nanmedian(1).values.nan_to_num(torch.inf)
            for grid in clean
        ]

    def ranks(self, inputs: list[Tensor], predicted: Tensor) -> tuple[Tensor, Tensor]:
        """(inputs, layers): how many members of other classes are nearer than the nearest of the predicted class.

        Then the same under TED++'s rule.
        """
        strangers = predicted[:, None] != self._labels
        layers = []
        for grid, members, reach in zip(inputs, self._members, self._reaches, strict=True):
            distances = torch.cdist(grid, members)
            nearest, which = distances.masked_fill(strangers, torch.inf).topk(self._neighbours, largest=False)
            nearer = ((distances[:, None] < nearest[..., None]) & strangers[:, None]).sum(2)
            layers.append(torch.stack([nearer, nearer.where(nearest <= reach[which], len(members) - 1)]))
        plain, far = torch.stack(layers, 2).float().mean(3)
        return plain, far


class OutlierScore:
    def __init__(self, clean_ranks: Tensor) -> None:
        values = clean_ranks.log1p()
        self._mean, self._scale = values.mean(0), values.std(0) + 0.2  # a layer's clean ranks may all be 0
        self._whiten = Whitener.fit((values - self._mean) / self._scale, _SHRINKAGE)

    def __call__(self, ranks: Tensor) -> Tensor:
        return self._whiten(((ranks.log1p() - self._mean) / self._scale).relu()).norm(dim=1)
