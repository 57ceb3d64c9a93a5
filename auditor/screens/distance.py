"""Feature distance: how far an input lies from the clean images of its predicted class, at each layer.

It follows DAN (Chen et al., 2022), with one shared and shrunk covariance a layer, but measures to the nearest clean
image and not to the class mean, which suits classes with several looks.
"""

import torch
from torch import Tensor

from auditor.models.features import Whitener, channel_scale, class_means
from auditor.screens.traces import Trace

_SHRINKAGE = 0.3


class Neighbourhoods:
    def __init__(self, clean: Trace, labels: Tensor) -> None:
        self._labels, self._layers = labels, []
        for depth, summary in enumerate(clean.summaries):
            scale = channel_scale(summary)
            standard = (summary - summary.mean(0)) / scale
            means = class_means(standard, labels, int(labels.max()) + 1)
            # The texture vector is short, so its covariance needs little help.
            whiten = Whitener.fit(standard - means[labels], _SHRINKAGE if depth else _SHRINKAGE / 30)
            self._layers.append((summary.mean(0), scale, whiten, whiten(standard)))

    def log_distances(self, inputs: Trace) -> tuple[Tensor, Tensor]:
        """(inputs, layers) each: to the predicted class, and to the others. If either has no member, both serve."""
        classmates = inputs.predicted[:, None] == self._labels
        left_out = [each & ~each.all(1, keepdim=True) for each in (~classmates, classmates)]
        layers = []
        for summary, (mean, scale, whiten, members) in zip(inputs.summaries, self._layers, strict=True):
            distances = torch.cdist(whiten((summary - mean) / scale), members)
            layers.append(torch.stack([distances.masked_fill(each, torch.inf).amin(1) for each in left_out]))
        to_class, to_others = (torch.stack(layers, 2) + 1e-2).log()
        return to_class, to_others
