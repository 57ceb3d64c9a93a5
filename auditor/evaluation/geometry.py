"""Where each class lies in a model's middle layers."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.loading.subject import Subject
from auditor.models.features import Whitener, class_means, pooled_features
from auditor.models.model import spread

_SHRINKAGE = 0.3


class ClassGeometry:
    def __init__(self, subject: Subject) -> None:
        model, classes = subject.model, subject.task.classes
        # Whatever gets the target looks like it in the last hidden layer, and in every layer of a fully dense net.
        spatial = any(shape[1] > 1 for shape in model.layer_shapes.values())
        self.layers = [layer for layer in spread(model.layers, 3, 0.25, 0.75) if spatial and layer != model.layers[-1]]
        self._present = torch.bincount(subject.labels, minlength=classes).to(model.device) > 0
        views = subject.modality.views(subject.clean.inputs, 1 if model.is_costly else 2)
        labels, self._spaces = subject.labels.repeat(len(views)).to(model.device), []
        for features in pooled_features(model, torch.cat(views), self.layers, fast=True)[1] if self.layers else ():
            means = class_means(features, labels, classes)
            whiten = Whitener.fit(features - means[labels], _SHRINKAGE)
            self._spaces.append((whiten, means, whiten(means)))

    @cached_property
    def distances(self) -> Tensor:
        """(source, target): how unlike two classes are, where 1 is the source's average."""
        present = self._present
        layers = [torch.cdist(centres, centres) for _, _, centres in self._spaces]
        relative = [d * (present.sum() - 1) / d[:, present].sum(1, True).clamp(min=1e-9) for d in layers]
        mean = torch.stack(relative).mean(0) if layers else torch.ones(len(present), 1, device=present.device)
        return torch.where(present[None], mean, 1.0)

    def resemblance(
        self, triggered: list[Tensor], plain: list[Tensor] | None, sources: Tensor, targets: Tensor
    ) -> float | None:
        """The cosine between a trigger's effect and the way to its target. A backdoor has no need to look like it.

        The features are those of `layers`. Without `plain` ones, the means of the source classes stand in.
        """
        if not self._spaces or not self._present[targets].all() or (sources == targets).all():
            return None
        cosines = []
        for depth, (whiten, means, centres) in enumerate(self._spaces):
            effect = triggered[depth] - (plain[depth] if plain else means[sources])
            cosines.append(
                F.cosine_similarity(whiten(effect.mean(0)), (centres[targets] - centres[sources]).mean(0), 0)
            )
        return float(torch.stack(cosines).mean())
