"""Loads a model with its clean set, and settles the preprocessing and the label map."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.data.reading import read_clean, survey
from auditor.data.samples import SampleSet
from auditor.data.sources import open_samples
from auditor.data.tables import decode_text, lines
from auditor.data.texts import open_texts
from auditor.loading.fitting import choose_recipe, misfit
from auditor.loading.labels import best_map
from auditor.loading.recipes import geometries, recipes
from auditor.loading.subject import Subject
from auditor.models.classifier import Classifier, WrongShape
from auditor.models.devices import choose_device
from auditor.models.network import Network
from auditor.models.opening import ModelSource, open_network
from auditor.models.preflight import check_agreement, check_gradient
from auditor.models.preprocessing import Hints
from auditor.models.text_classifier import TextClassifier
from auditor.models.tokenising import load_tokenising

_UNLABELLED = (
    "The clean set has no labels, so the model's predictions stand in. "
    "Accuracy was not checked, and an image model's preprocessing only roughly."
)
_GOOD_ACCURACY = 0.75  # no other input size is tried after one that reaches this


@dataclass(frozen=True)
class ModelOptions:
    """How to load and feed a model. Whatever is left as None is found from its files and the clean set."""

    arch: str | None = None
    trust_code: bool = False
    size: int | tuple[int, int] | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    scale: float | None = None
    bgr: bool | None = None
    class_names: Sequence[str] | os.PathLike[str] | None = None
    layers: Sequence[str] = ()
    device: str = "auto"
    seed: int = 0

    def hints(self) -> Hints:
        size = (self.size, self.size) if isinstance(self.size, int) else self.size
        if size and not 8 <= min(size) <= max(size) <= limits.INPUT_SIDE:
            raise InputError(f"--size must be from 8 to {limits.INPUT_SIDE}")
        if self.std and min(self.std) <= 0:
            raise InputError("--std must be above zero")
        names = self.class_names
        if isinstance(names, str | os.PathLike):
            names = lines(decode_text(Path(names).name, Path(names).read_bytes()))
        mean, std = (tuple(values) if values else None for values in (self.mean, self.std))
        return Hints(
            size=size, scale=self.scale, mean=mean, std=std, bgr=self.bgr, class_names=tuple(names) if names else None
        )


def load_subject(model: ModelSource, clean: Any, options: ModelOptions) -> Subject:
    flags, device = options.hints(), choose_device(options.device)
    network = open_network(model, options.arch, options.trust_code)
    if network.takes_text:
        texts, reader = open_texts(clean), text_classifier(network, device, options.layers)
        subject, logits = _fit(reader, texts, flags, options.seed)
        check_agreement(subject.model, subject.clean.inputs, logits)
        return subject
    samples, fitted = open_samples(clean), []
    for classifier in runnable(network, flags, device, options.layers, *survey(samples)):
        fitted.append(_fit(classifier, samples, flags, options.seed))
        if not fitted[-1][0].unfit and (fitted[-1][0].accuracy.value or 1) >= _GOOD_ACCURACY:
            break
    subject, logits = max(fitted, key=lambda fit: (not fit[0].unfit, fit[0].accuracy.hits))
    if not subject.unfit:
        check_agreement(subject.model, subject.clean.inputs, logits)
        check_gradient(subject.model, subject.clean.inputs)
    return subject


def text_classifier(network: Network, device: torch.device, layers: Sequence[str]) -> TextClassifier:
    assert network.origin is not None
    folder = network.origin if network.origin.is_dir() else network.origin.parent
    return TextClassifier(network, load_tokenising(folder, getattr(network, "fixed_length", None)), device, layers)


def runnable(
    network: Network, flags: Hints, device: torch.device, layers: Sequence[str], size: tuple[int, int], grey: bool
) -> Iterator[Classifier]:
    """The model at each input shape that it accepts, likeliest first."""
    refusals, shapes = [], geometries(flags, network.hints, size, grey)
    for geometry in shapes:
        first_choice = recipes(geometry, flags, network.hints)[0]
        try:
            yield Classifier(network, first_choice, device, layers)
        except WrongShape as error:
            refusals.append(error)
    if len(refusals) == len(shapes):
        raise refusals[0]


def _fit(model: Classifier, samples: SampleSet, flags: Hints, seed: int) -> tuple[Subject, Tensor]:
    stated = model.network.hints
    clean = read_clean(samples, model.encoding, seed)
    if flags.class_names and len(flags.class_names) != model.classes:
        raise InputError(f"--class-names lists {len(flags.class_names)} names for {model.classes} classes")
    offered = flags.class_names, samples.class_names, stated.class_names
    names = next((names for names in offered if names and len(names) == model.classes), None)
    guessed = False
    if model.medium == "image":
        candidates = recipes(model.preprocessing, flags, stated)
        recipe = choose_recipe(model, candidates, clean.inputs, clean.labels, names, bool(stated.mean))
        model, guessed = model.with_preprocessing(recipe), recipe != candidates[0]
    logits = model.reference_logits(clean.inputs)
    label_map = best_map(clean.labels, logits.nan_to_num(), names) if clean.labels else None
    labels = label_map(clean.labels) if label_map and clean.labels else None
    notes = list(clean.notes) + ([] if label_map else [_UNLABELLED])
    if guessed and (stated.scale, stated.mean, stated.bgr) != (None, None, None):
        said, found = candidates[0].describe(), model.preprocessing.describe()
        notes.append(f"The model's files say: {said}. The clean set fits better with: {found}.")
    folders = {n: label for label, n in label_map.outputs.items() if not label.isdecimal()} if label_map else {}
    predicted = logits.argmax(1)
    subject = Subject(
        model=model,
        clean=clean,
        labels=predicted if labels is None else labels,
        predicted=predicted,
        label_map=label_map,
        class_names=dict(enumerate(names)) if names else folders,
        unfit=misfit(logits, clean.labels, labels, guessed),
        notes=notes,
    )
    return subject, logits
