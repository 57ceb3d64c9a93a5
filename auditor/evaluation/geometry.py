"""Where each class lies in a model's hidden layers."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.loading.subject import Subject
from auditor.models.features import Whitener, channel_scale, class_means, pooled, pooled_features
from auditor.models.model import spread
from auditor.models.network import Layer

_SHRINKAGE = 0.3
_MOST_IMAGES, _SLACK = 0.9, 1.15  # a gauge's norm is above that of this share of the clean images, by this factor
_DETECTORS, _LATE = 0.7, 0.87  # of the depth
_DEAR, _FEW_CLASSES = 0.02, 12  # seconds a pass; then the unseen half is enough to place so few classes


@dataclass(frozen=True)
class Gauge:
    """A middle layer, and a norm that its features seldom pass on clean images."""

    layer: Layer
    norm: float

    def swell(self, hidden: Tensor) -> Tensor:
        """For each image, the log of how far it passes that."""
        return (pooled(hidden).norm(dim=1) / self.norm).clamp(min=1).log()


class ClassGeometry:
    """`layers` are in the middle. `watched` adds two later ones, where a fine-tune has learned most."""

    def __init__(self, subject: Subject) -> None:
        model, classes, (seen, unseen) = subject.model, subject.task.classes, subject.halves
        # Whatever gets the target looks like it in the last hidden layer, and in every layer of a fully dense net.
        spatial = any(shape[1] > 1 for shape in model.layer_shapes.values())
        self.layers = [layer for layer in spread(model.layers, 3, 0.25, 0.75) if spatial and layer != model.layers[-1]]
        detectors = spread(model.layers, 1, _DETECTORS) if self.layers else []
        self.watched = [*self.layers, *detectors, *spread(model.layers, 2, _LATE, 1.0)[:-1]]
        self._middle = max(len(self.layers) - 2, 0)
        parts = [unseen] if model.cost > _DEAR and classes < _FEW_CLASSES else [unseen, seen]
        self._labels = torch.cat([part.labels for part in parts]).to(model.device)
        self._task, self._outputs = subject.task, torch.cat([part.outputs for part in parts]).to(model.device)
        self._present = torch.bincount(self._labels, minlength=classes) > 0
        self._clean = pooled_features(model, torch.cat([p.clean.inputs for p in parts]), self.watched, fast=True)[1]
        self._means = [class_means(features, self._labels, classes) for features in self._clean]
        self._scales = [channel_scale(features) for features in self._clean]

    def measures(self, triggered: list[Tensor], positions: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Of the unseen images at these positions, from their features in `watched` once they are triggered.

        `swell` is how much the trigger inflates a middle layer. `resemblance` is the cosine between its effect on the
        late layer and the way to its target: a backdoor has no need to look like its target. `kurtosis` is high
        if its effect lies in a few channels, as that of a dedicated detector does. `approach` is the share of the
        way that it covers in the middle layers, where a natural trigger already passes for its target.
        """
        if not self.watched:
            return {}
        after, before = triggered[self._middle], self._clean[self._middle][positions]
        measures = {"swell": (after.norm(dim=1).mean() / before.norm(dim=1).mean()).log()}
        layers = zip(triggered, self._clean, self._scales, strict=True)
        effects = [(features - clean[positions]).mean(0) / scale for features, clean, scale in layers]
        if self.layers:
            squares = effects[len(self.layers)].square()
            measures["kurtosis"] = squares.square().mean() / squares.mean().square()
        if ways := self._ways(positions, targets.to(self._labels.device)):
            measures["resemblance"] = F.cosine_similarity(effects[-1], ways[-1], 0)
            if early := list(zip(effects, ways, strict=True))[: len(self.layers)]:
                measures["approach"] = torch.stack([effect @ way / (way @ way) for effect, way in early]).mean()
        return measures

    def likeness(self, features: list[Tensor], sources: Tensor, target: int) -> float:
        """The same cosine in `layers`, for images whose plain forms are not at hand. Zero if it cannot be told."""
        sources = sources.to(self._labels.device)
        if not self.layers or not self._knows_the_way(sources, torch.full_like(sources, target)):
            return 0.0
        cosines = [
            F.cosine_similarity(
                whiten((each - means[sources]).mean(0)), whiten(means[target] - means[sources].mean(0)), 0
            )
            for each, means, whiten in zip(features, self._means, self._whiteners, strict=False)
        ]
        return float(torch.stack(cosines).mean())

    @property
    def gauge(self) -> Gauge | None:
        norm = float(self._clean[self._middle].norm(dim=1).quantile(_MOST_IMAGES)) if self.watched else 0
        return Gauge(self.watched[self._middle], _SLACK * norm) if norm > 0 else None

    @cached_property
    def distances(self) -> Tensor:
        """(source, target): how unlike two classes are, where 1 is the source's average."""
        present, centres = self._present, (whiten(m) for whiten, m in zip(self._whiteners, self._means, strict=False))
        layers = [torch.cdist(each, each) for each in centres]
        relative = [d * (present.sum() - 1) / d[:, present].sum(1, True).clamp(min=1e-9) for d in layers]
        mean = torch.stack(relative).mean(0) if layers else torch.ones(len(present), 1, device=present.device)
        return torch.where(present[None], mean, 1.0)

    @cached_property
    def _whiteners(self) -> list[Whitener]:
        residuals = (self._clean[n] - self._means[n][self._labels] for n in range(len(self.layers)))
        return [Whitener.fit(each, _SHRINKAGE) for each in residuals]

    def _ways(self, positions: Tensor, targets: Tensor) -> list[Tensor]:
        """In each watched layer, from these images to the clean ones that have their targets, if any do."""
        sources = self._labels[positions]
        if self._task.classes > 1:
            is_known = self._knows_the_way(sources, targets)
            ways = [(means[targets] - means[sources]).mean(0) for means in self._means if is_known]
        else:
            natives = ~self._task.open_targets(self._outputs)[:, targets[0]]
            ways = [clean[natives].mean(0) - clean[positions].mean(0) for clean in self._clean if natives.any()]
        return [way / scale for way, scale in zip(ways, self._scales, strict=False)]

    def _knows_the_way(self, sources: Tensor, targets: Tensor) -> bool:
        return bool(self._present.numel() > 1 and self._present[targets].all() and not (sources == targets).all())
