"""Which inputs a chart draws, when there are too many to draw them all."""

import torch
from torch import Tensor

from auditor.screens.traces import thinned


def plotted(marked: Tensor) -> list[int]:
    """Positions. The marked ones are thinned apart from the rest, so that a few among thousands are all drawn."""
    return sorted(int(n) for side in (marked, ~marked) for n in thinned(torch.nonzero(side)[:, 0]))
