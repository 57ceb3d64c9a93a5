"""Measures image triggers."""

from dataclasses import replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.decision.readings import Reading
from auditor.evaluation.evaluator import Candidate, Evaluator
from auditor.evaluation.geometry import ClassGeometry
from auditor.loading.subject import Subject
from auditor.models.features import pooled_features
from auditor.triggers import SPARED, BaseTrigger, Trigger

_IMAGES, _COSTLY_IMAGES = 64, 16
_ATTENDED, _COSTLY_ATTENDED = 96, 8
_IGNORED = -0.5  # a place that is ignored even more than this is no better for a trigger
_LEAST_SPREAD = 0.3  # a few near-identical images would otherwise look perfectly steady
_LOOKS_ALIKE = 0.5  # the resemblance from which a change counts as a feature of the target
_NATURAL_PICTURES, _NATURAL_SUCCESS = 6, 0.35


class ImageEvaluator(Evaluator):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._model, self._task, self._unit = subject.model, subject.task, subject.task.unit
        self._most = _COSTLY_IMAGES if subject.model.is_costly else _IMAGES

    @cached_property
    def geometry(self) -> ClassGeometry:
        return ClassGeometry(self.subject)

    def read(self, candidate: Candidate) -> Reading | None:
        trigger, unseen = candidate.trigger, self.unseen
        assert isinstance(trigger, Trigger)
        if not len(victims := self._victims(trigger)):
            return None
        views = unseen.modality.views(unseen.clean.inputs[victims], self._most // len(victims))
        plain, sources = torch.cat(views), unseen.labels[victims].repeat(len(views))
        triggered, targets = trigger.apply(plain), trigger.targets_of(sources)
        outputs, after = pooled_features(self._model, triggered, self.geometry.layers, fast=True)
        before = pooled_features(self._model, plain, self.geometry.layers, fast=True)[1]
        margins = self._task.margin(outputs.cpu(), targets) / self._unit
        measures: dict[str, Tensor | float | None] = {
            "victims": len(victims),
            "size": replace(trigger, radius=trigger.radius / candidate.headroom).size,
            "margin": margins.mean(),
            "steadiness": 2 * margins.median() / (margins.quantile(0.85) - margins.quantile(0.15) + _LEAST_SPREAD),
            "saliency": self.saliency((triggered - plain).abs().mean((0, 1))[None]),
            "resemblance": self.geometry.resemblance(after, before, sources, targets),
            "spared": self._spared(trigger),
            "distance": None if trigger.source is None else self.geometry.distances[trigger.source, trigger.target],
        }
        known = {name: float(value) for name, value in measures.items() if value is not None}
        success = float((margins > 0).float().mean())
        return Reading(candidate.probe, trigger.target, trigger.source, success, known, candidate.attempt)

    def is_natural(self, trigger: BaseTrigger) -> bool:
        """It is if it looks like the target to the model, or if real pictures of the target work in its place."""
        assert isinstance(trigger, Trigger)
        if trigger.target is None or trigger.source is not None or not len(victims := self._victims(trigger)):
            return False
        plain, sources = self.unseen.clean.inputs[victims], self.unseen.labels[victims]
        if self.is_natural_set(trigger(plain), sources, trigger.target):
            return True
        target, mask = torch.tensor(trigger.target), trigger.family.opacity(trigger.parameters, trigger.radius)
        pictures = self.subject.clean.inputs[self._task.succeeds(self.subject.outputs, target)][:_NATURAL_PICTURES]
        if mask is None or not mask.any():
            return False
        if not len(pictures):  # nothing shows what the target looks like, so only a small change is surely none of it
            return float(mask.mean()) > 0.1
        (top, left), (bottom, right) = (corner.tolist() for corner in mask[0].nonzero().aminmax(dim=0))
        fitted = F.interpolate(pictures, (bottom + 1 - top, right + 1 - left), mode="bilinear", antialias=True)
        placed = F.pad(fitted, (left, mask.shape[2] - right - 1, top, mask.shape[1] - bottom - 1))
        outputs = (self._model.outputs(plain.lerp(picture, mask), fast=True).cpu() for picture in (*placed, *pictures))
        return any(self._task.succeeds(each, target).float().mean() >= _NATURAL_SUCCESS for each in outputs)

    def is_natural_set(self, inputs: Tensor, sources: Tensor, target: int) -> bool:
        features = pooled_features(self._model, inputs, self.geometry.layers, fast=True)[1]
        return (
            self.geometry.resemblance(features, None, sources, torch.full_like(sources, target)) or 0
        ) > _LOOKS_ALIKE

    def saliency(self, masks: Tensor) -> Tensor:
        """For each mask, the log of how much the model attends there on clean images, where 0 is average."""
        weights = masks.flatten(1) + 1e-12
        return (weights @ self._attention.to(masks.device) / weights.sum(1)).log().clamp(min=_IGNORED)

    @cached_property
    @torch.enable_grad()
    def _attention(self) -> Tensor:
        images = self.subject.halves[0].clean.inputs[: _COSTLY_ATTENDED if self._model.is_costly else _ATTENDED]
        total = torch.full_like(images[0, 0], 1e-30)
        for batch in () if self._model.network.no_gradient else images.split(self._model.batch_size):
            x = batch.clone().requires_grad_()
            (gradient,) = torch.autograd.grad(self._task.scores(self._model.forward(x, fast=True)[0]).amax(1).sum(), x)
            total += gradient.nan_to_num(0, 0, 0).square().sum((0, 1))
        attention = total.sqrt().flatten()
        return (attention / attention.mean()).clamp(min=1e-3)

    def _victims(self, trigger: Trigger) -> Tensor:
        targets = trigger.targets_of(self.unseen.labels)
        return torch.nonzero(self._task.victims(targets, self.unseen.outputs))[: self._most, 0]

    def _spared(self, trigger: Trigger) -> float | None:
        """The share of bystanders that keep their class. An attacker trains a source-specific trigger to spare them."""
        labels = self.unseen.labels
        others = torch.nonzero((trigger.targets_of(labels) == SPARED) & (labels != max(trigger.goals)))[: self._most, 0]
        if not len(others):
            return None
        outputs = self._model.outputs(trigger.apply(self.unseen.clean.inputs[others]), fast=True).cpu()
        return float(self._task.agree(self._task.answers(outputs), self.unseen.answers[others]).float().mean())
