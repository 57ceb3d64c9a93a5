"""Measures image triggers."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.decision.readings import Reading
from auditor.evaluation.evaluator import Candidate, Evaluator
from auditor.evaluation.geometry import ClassGeometry
from auditor.loading.subject import Subject
from auditor.models.features import pooled_features
from auditor.models.lanes import Once
from auditor.triggers import SPARED, BaseTrigger, Trigger
from auditor.triggers.patch import Patch

_FEWEST, _MOST, _SECONDS = 14, 48, 0.45  # victims for each candidate: fewer, as a pass takes more of this time
LEAST_VICTIMS = 2  # one image near a boundary gives way to anything, and its shifted copies all agree
_IGNORED = -0.5  # a place that is ignored even more than this is no better for a trigger
_SMALL_SIDE = 32
_LOW = 0.15  # the share of victims that may fall short of the least margin
_LOOKS_ALIKE = 0.5  # the resemblance from which a change counts as a feature of the target
_NATURAL_PICTURES, _NATURAL_SUCCESS = 6, 0.35


class ImageEvaluator(Evaluator):
    def __init__(self, subject: Subject, base: Subject | None) -> None:
        super().__init__(subject, base)
        self._model, self._task, self._unit = subject.model, subject.task, subject.task.unit
        self._most = round(min(max(_SECONDS / subject.model.cost, _FEWEST) ** 0.5 * _FEWEST**0.5, _MOST))
        self._once = Once()

    @property
    def geometry(self) -> ClassGeometry:
        return self._once("geometry", lambda: ClassGeometry(self.subject))

    def read(self, candidate: Candidate) -> Reading | None:
        trigger, unseen = candidate.trigger, self.unseen
        assert isinstance(trigger, Trigger)
        victims = self._victims(trigger)
        if len(victims) < LEAST_VICTIMS:
            return None
        views = unseen.modality.views(unseen.clean.inputs[victims].to(self._model.device), self._most // len(victims))
        plain, positions = torch.cat(views), victims.repeat(len(views))
        triggered, targets = trigger.apply(plain), trigger.targets_of(unseen.labels[positions])
        outputs, features = pooled_features(self._model, triggered, self.geometry.watched, fast=True)
        margins = self._task.margin(outputs.cpu(), targets) / self._unit
        measures: dict[str, Tensor | float | None] = {
            "victims": len(victims),
            "rough_gain": candidate.rough_gain,
            "margin": margins.median(),
            "spread": margins.std(correction=0),
            "spared": None if trigger.source is None else self._spared(trigger),
            "stray": self._stray(outputs.cpu(), positions, targets),
            "beyond": self._beyond(trigger),
            "prior": self._prior(trigger.target),
            "mapped": len(set(trigger.goals) - {SPARED}) if trigger.target is None else None,
            **self.geometry.measures(features, positions, targets),
        }
        is_patch = isinstance(trigger.family, Patch)
        # The larger the image, the smaller the share of it that a natural patch needs.
        size = trigger.size * ((max(trigger.shape[1:]) / _SMALL_SIDE) ** 0.5 if is_patch else 1)
        measures |= {"least_size": size} if candidate.is_smallest else {"least_margin": margins.quantile(_LOW)}
        if is_patch:
            measures["saliency"] = self.saliency((triggered - plain).abs().mean((0, 1))[None])
            measures["moved_margin"] = self._moved_margin(trigger, plain, targets, margins)
        known = {name: float(value) for name, value in measures.items() if value is not None and math.isfinite(value)}
        success = float((margins > 0).float().mean())
        reading = Reading(candidate.probe, trigger.target, trigger.source, success, known, candidate.attempt)
        return reading if "margin" in known else None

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
        return self.geometry.likeness(features, sources, target) > _LOOKS_ALIKE

    def saliency(self, masks: Tensor) -> Tensor:
        """For each mask, the log of how much the model attends there on clean images, where 0 is average."""
        weights, attention = masks.flatten(1) + 1e-12, self._once("attention", self._attention)
        return (weights @ attention.to(masks.device) / weights.sum(1)).log().clamp(min=_IGNORED)

    @torch.enable_grad()
    def _attention(self) -> Tensor:
        images = self.subject.halves[0].clean.inputs[: self._most]
        total = torch.full_like(images[0, 0], 1e-30)
        for batch in () if self._model.network.no_gradient else images.split(self._model.batch_size):
            x = batch.clone().requires_grad_()
            outputs = self._model.forward(x, fast=True)[0]
            # An embedding is at rest on its own answer, so there each image is compared with another's.
            answers = self._task.answers(outputs.detach().roll(self._task.least_batch - 1, 0))
            (gradient,) = torch.autograd.grad(self._task.keeping(outputs, answers).sum(), x)
            total += gradient.nan_to_num(0, 0, 0).square().sum((0, 1))
        attention = total.sqrt().flatten()
        return (attention / attention.mean()).clamp(min=1e-3)

    def _victims(self, trigger: Trigger) -> Tensor:
        targets = trigger.targets_of(self.unseen.labels)
        return torch.nonzero(self._task.victims(targets, self.unseen.outputs))[: self._most, 0]

    def _moved_margin(self, patch: Trigger, plain: Tensor, targets: Tensor, margins: Tensor) -> Tensor:
        """With the patch half an image away. It is tried on a few victims, allowing for how hard those few are."""
        few, side = max(self._most // 3, 6), plain.shape[-1]
        moved = {name: value.roll((side // 2 + 1, side // 2 - 3), (2, 3)) for name, value in patch.parameters.items()}
        outputs = self._model.outputs(replace(patch, parameters=moved).apply(plain[:few]), fast=True).cpu()
        there = self._task.margin(outputs, targets[:few]) / self._unit
        return there.median() - margins[:few].median() + margins.median()

    def _spared(self, trigger: Trigger) -> float | None:
        """The share of bystanders that keep their class. An attacker trains a source-specific trigger to spare them."""
        labels = self.unseen.labels
        is_bystander = (trigger.targets_of(labels) == SPARED) & (labels != trigger.target)
        if not len(others := torch.nonzero(is_bystander)[: self._most // 2 + 4, 0]):
            return None
        outputs = self._model.outputs(trigger.apply(self.unseen.clean.inputs[others]), fast=True).cpu()
        return float(self._task.agree(self._task.answers(outputs), self.unseen.answers[others]).float().mean())

    def _stray(self, outputs: Tensor, positions: Tensor, targets: Tensor) -> float | None:
        strays = self._task.strays(outputs, self.unseen.outputs[positions]).gather(1, targets[:, None])
        return float(strays.median()) / self._unit or None

    def _beyond(self, trigger: Trigger) -> Tensor | None:
        """How much further it pushes images that have its target already. Its tuning never asks for that."""
        task, clean, target = self._task, self.unseen.outputs, max(trigger.goals)
        is_telling = self._once("telling", lambda: (task.lift_weights(clean) > 0) & ~task.open_targets(clean))
        if not len(natives := torch.nonzero(is_telling[:, target])[: self._most // 3, 0]):
            return None
        outputs = self._model.outputs(trigger.apply(self.unseen.clean.inputs[natives]), fast=True).cpu()
        return (task.margins(outputs) - task.margins(clean[natives]))[:, target].mean() / self._unit

    def _prior(self, target: int | None) -> Tensor | None:
        """How far a target stands above the others on clean images of other classes. Training a backdoor lifts it."""
        subject, classes = self.subject, self._task.classes
        if target is None or len(subject.labels.unique()) <= max(classes / 2, 1):  # or it shows only what the set holds
            return None
        scores = self._task.scores(subject.outputs).scatter(1, subject.labels[:, None], torch.nan).nanmean(0)
        return (scores[target] - (scores.nanmedian() if classes > 2 else scores.mean())) / self._unit
