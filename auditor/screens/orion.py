"""Orion (Huang et al., IJCAI 2023): side nets show how a prediction evolves, and a trigger makes it swerve.

Departures, all made for 200 clean images where the paper has 500 or more:
- Each side net's linear layer is fitted in closed form by ridge regression on shifted copies, not by 25 epochs of Adam.
- The mix of max and average pooling is fixed at one half, not learned.
- There is a side net at each of up to ten layers, where the paper has six.
- Ridge outputs are no logits, so they are multiplied by 8 before the softmax. The paper has no such temperature.
- The threshold is conformal, at the asked rate, over all clean images. The authors take the 95th percentile of the
  clean images that the model gets right, and so do not count its mistakes as false alarms.
- The side nets' vote is only one source of the recovered label (see `relabelling`).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.models.features import ridge
from auditor.screens.traces import Trace

_WEIGHTS = (1.0, 2.0, 6.0)  # consistency, stability, determinacy
SHARPNESS = 8.0  # turns regression outputs, about 0 to 1, into logits


class SideNets:
    def __init__(self, clean: Trace, labels: Tensor) -> None:
        self._classes, positions = labels.unique(return_inverse=True)
        self._width = clean.logits.shape[1]
        wanted = F.one_hot(positions).float()
        self._heads = [ridge(grid, wanted - wanted.mean(0)) for grid in clean.grids]

    def outputs(self, inputs: Trace) -> Tensor:
        """(inputs, layers, classes). A class with no clean image gets a low output."""
        known = torch.stack(
            [torch.addmm(bias, grid, weight) for grid, (weight, bias) in zip(inputs.grids, self._heads, strict=True)], 1
        )
        return known.new_full((*known.shape[:2], self._width), -1.0).index_copy(2, self._classes, known)


def orion_score(outputs: Tensor, logits: Tensor) -> Tensor:
    """The published score, over the side nets and the model's own exit."""
    exits = torch.cat([(SHARPNESS * outputs).softmax(2), logits.softmax(1)[:, None]], 1)
    confidence, choice = exits.max(2)
    consistency = (exits - exits[:, -1:]).abs().sum((1, 2))
    stability = ((1 - F.cosine_similarity(exits[:, 1:], exits[:, :-1], 2)) * (choice.diff() != 0)).sum(1)
    determinacy = (confidence * (choice != choice[:, -1:])).sum(1)
    return torch.stack([consistency, stability, determinacy], 1) @ torch.tensor(_WEIGHTS)


def dissent(outputs: Tensor, predicted: Tensor) -> Tensor:
    """(inputs, layers): how far each side net prefers some other class to the model's."""
    index = predicted.view(-1, 1, 1).expand(-1, outputs.shape[1], 1)
    return outputs.scatter(2, index, -torch.inf).amax(2) - outputs.gather(2, index)[..., 0]
