"""Measures finished arms on clean images that their search never saw."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.data.augment import VIEWS, shifted
from auditor.decision.readings import Reading
from auditor.models.classifier import spread
from auditor.models.features import Whitener, class_means, pooled_features
from auditor.search.arms import Arms
from auditor.search.engine import Engine, margin
from auditor.triggers import SPARED, Trigger

_IMAGES, _PHOTOS = 64, 16
_RADIUS_FACTORS = (0.6, 1.0, 1.7, 3.0)
_WORKING_SHARE = 0.8
_HEADROOM = 1.5  # a reported trigger is this much larger than the least that works
_SHRINKAGE = 0.3
_LEAST_SPREAD = 0.3  # a few near-identical images would otherwise look perfectly steady


@dataclass(frozen=True)
class Candidate:
    trigger: Trigger
    reading: Reading


class Examiner:
    def __init__(self, engine: Engine, images: Tensor, labels: Tensor) -> None:
        model = engine.model
        self._engine, self._model, self._most = engine, model, _PHOTOS if model.is_photo else _IMAGES
        self.images, self.labels = images.to(model.device), labels.to(model.device)
        logits = model.logits(self.images, fast=model.is_photo)
        self._predicted = logits.argmax(1)
        means = class_means(torch.cat([engine.logits, logits]), torch.cat([engine.labels, self.labels]), model.classes)
        self.class_gaps = (
            means.diagonal()[:, None] - means
        )  # (source, target): how far the target trails on clean images
        # Whatever gets the target looks like it in the last hidden layer, and in every layer of a fully dense net.
        spatial = any(shape[1] > 1 for shape in model.layer_shapes.values())
        self._layers = [layer for layer in spread(model.layers, 3, 0.25, 0.75) if spatial and layer != model.layers[-1]]
        if model.is_photo:  # most targets have no clean image to resemble
            self._layers = []
        known = torch.cat([engine.images, self.images])
        classes = torch.cat([engine.labels, self.labels]).repeat(2)
        self._counts = torch.bincount(classes, minlength=model.classes)
        self._spaces = []
        views = torch.cat([known, shifted(known, *VIEWS[1])]) if self._layers else known[:1]
        for features in pooled_features(model, views, self._layers, fast=True)[1]:
            means = class_means(features, classes, model.classes)
            whiten = Whitener.fit(features - means[classes], _SHRINKAGE)
            self._spaces.append((whiten, whiten(means)))

    @cached_property
    def class_distances(self) -> Tensor:
        """(source, target): how unlike the middle layers find two classes, where 1 is the source's average."""
        present = self._counts > 0
        total = torch.ones(len(present), len(present), device=present.device)
        if self._spaces:
            distances = [torch.cdist(means, means) for _, means in self._spaces]
            total = torch.stack(
                [d * (present.sum() - 1) / d[:, present].sum(1, True).clamp(min=1e-9) for d in distances]
            ).mean(0)
        return torch.where(present[None], total, 1.0)

    def examine(self, probe: str, arms: Arms, resize: bool = False) -> list[Candidate]:
        """With `resize`, each trigger is first scaled to the least size that works."""
        singles = [arms[n : n + 1] for n in range(len(arms))]
        return [self._examine(probe, arm, resize) for arm in singles if len(self._victims(arm))]

    def _victims(self, arm: Arms) -> Tensor:
        """An image that already gets the goal shows nothing."""
        goals = arm.goals[0, self.labels]
        return torch.nonzero((goals != SPARED) & (goals != self._predicted))[: self._most, 0]

    def _examine(self, probe: str, arm: Arms, resize: bool) -> Candidate:
        goals = arm.goals[0, self.labels]
        victims = self._victims(arm)
        views = VIEWS[: max(self._most // len(victims), 1)]
        images = torch.cat([shifted(self.images[victims], *view) for view in views])
        sources, targets = self.labels[victims].repeat(len(views)), goals[victims].repeat(len(views))
        least = replace(arm, radius=arm.radius * self._least_factor(arm, images, targets)) if resize else arm
        arm = replace(least, radius=least.radius * _HEADROOM) if resize else arm
        changed = arm.apply(images[None])[0]
        logits, armed = pooled_features(self._model, changed, self._layers, fast=True)
        lead = margin(logits, targets) / self._engine.typical_margin
        trigger = arm.trigger(self._model.shape)
        reading = Reading(
            probe=probe,
            target=trigger.target,
            source=trigger.source,
            victims=len(victims),
            size=float(least.family.size(least.parameters, least.radius)),
            margin=float(lead.mean()),
            success=float((lead > 0).float().mean()),
            steadiness=float(lead.median() / (lead.quantile(0.85) - lead.quantile(0.15) + _LEAST_SPREAD) * 2),
            saliency=float(self._engine.saliency((changed - images).abs().mean((0, 1))[None])),
            resemblance=self._resemblance(images, armed, sources, targets),
            spared=self._spared(arm, goals),
            distance=None if trigger.source is None else float(self.class_distances[trigger.source, trigger.target]),
        )
        return Candidate(trigger, reading)

    def _least_factor(self, arm: Arms, images: Tensor, targets: Tensor) -> float:
        factors = torch.tensor(_RADIUS_FACTORS, device=images.device)
        scaled = replace(Arms.join(*[arm] * len(factors)), radius=arm.radius * factors)
        leads = margin(self._engine.try_on(scaled, images), targets.expand(len(factors), -1))
        weakest = leads.quantile(1 - _WORKING_SHARE, 1).cummax(0).values.cpu().numpy()
        return float(np.exp(np.interp(0, weakest, np.log(_RADIUS_FACTORS))))

    def _resemblance(self, images: Tensor, armed: list[Tensor], sources: Tensor, targets: Tensor) -> float | None:
        """Does the trigger make images look like the target in the middle layers? A backdoor has no need to."""
        if not self._spaces or not self._counts[targets].all():
            return None
        clean = pooled_features(self._model, images, self._layers, fast=True)[1]
        cosines = [
            F.cosine_similarity(whiten((after - before).mean(0)), (means[targets] - means[sources]).mean(0), 0)
            for (whiten, means), before, after in zip(self._spaces, clean, armed, strict=True)
        ]
        return float(torch.stack(cosines).mean())

    def _spared(self, arm: Arms, goals: Tensor) -> float | None:
        """The share of bystanders that keep their class. An attacker trains a source-specific trigger to spare them."""
        others = torch.nonzero((goals == SPARED) & (self.labels != arm.targets))[: self._most, 0]
        if not len(others):
            return None
        return float(
            (self._engine.try_on(arm, self.images[others])[0].argmax(1) == self._predicted[others]).float().mean()
        )
