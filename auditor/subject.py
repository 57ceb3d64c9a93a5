"""A model together with its clean set, with the preprocessing and the label map settled."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from auditor import limits
from auditor.attacks.replay import Rate
from auditor.data.fitting import choose_recipe, misfit
from auditor.data.labels import LabelMap, best_map
from auditor.data.reading import CleanImages, read_clean, survey
from auditor.data.recipes import geometries, recipes
from auditor.data.samples import SampleSet
from auditor.data.sources import open_samples
from auditor.data.tables import decode_text, lines
from auditor.errors import InputError
from auditor.models.classifier import Classifier, WrongShape
from auditor.models.devices import choose_device
from auditor.models.loading import ModelSource, open_network
from auditor.models.network import Network
from auditor.models.preflight import check_agreement, check_gradient
from auditor.models.preprocessing import Hints

_UNLABELLED = (
    "The clean set has no labels, so the model's predictions stand in. "
    "Accuracy was not checked, and preprocessing only roughly."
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


@dataclass(frozen=True, eq=False)
class Subject:
    model: Classifier
    clean: CleanImages
    labels: Tensor  # output indices; the model's own predictions if the set has no labels
    predicted: Tensor
    label_map: LabelMap | None
    class_names: dict[int, str]
    unfit: str | None  # why no verdict can be reached with this set
    notes: list[str] = field(default_factory=list)

    @property
    def accuracy(self) -> Rate:
        return Rate.of(self.predicted == self.labels) if self.label_map else Rate(0, 0)

    def known_class(self, label: str | None) -> int | None:
        """The output that a label of some other set stands for."""
        index = self._outputs.get(label or "", int(label) if label and label.isdecimal() else -1)
        return index if 0 <= index < self.model.classes else None

    def target_of(self, target: int | str) -> int:
        """A number is an output index, as everywhere in the results; anything else is a class name."""
        index = int(target) if str(target).isdecimal() else self.known_class(str(target))
        if index is None or index >= self.model.classes:
            raise InputError(f"--target: {target!r} is not one of the model's {self.model.classes} classes")
        return index

    def title(self, index: int) -> str:
        return f"class {index} ({self.class_names[index]})" if index in self.class_names else f"class {index}"

    def describe(self) -> str:
        labels = f"labels {self.label_map.describe()}" if self.label_map else "no labels"
        accuracy = f"{self.accuracy.value:.1%}" if self.label_map else "not checked"
        inputs = f"input {self.model.preprocessing.describe()}; {len(self.labels)} clean images"
        return f"{self.model.classes} classes; {inputs}, {labels}; accuracy {accuracy}"

    def summary(self) -> dict[str, Any]:
        model, clean = self.model, self.clean
        return {
            "classes": model.classes,
            "class_names": self.class_names,
            "preprocessing": asdict(model.preprocessing) | {"description": model.preprocessing.describe()},
            "layers": [layer.name for layer in model.layers],
            "label_map": self.label_map and asdict(self.label_map),
            "clean_set": {
                "name": clean.title,
                "images": len(clean.names),
                "sha256": hashlib.sha256(clean.pixels.numpy().tobytes() + self.labels.numpy().tobytes()).hexdigest(),
                "skipped": clean.skipped,
            },
            "notes": self.notes,
        }

    @cached_property
    def _outputs(self) -> dict[str, int]:
        return {name: index for index, name in self.class_names.items()} | (
            self.label_map.outputs if self.label_map else {}
        )


def load_subject(model: ModelSource, clean: Any, options: ModelOptions) -> Subject:
    flags, device = options.hints(), choose_device(options.device)
    samples = open_samples(clean)
    network = open_network(model, options.arch, options.trust_code)
    fitted = []
    for classifier in runnable(network, flags, device, options.layers, *survey(samples)):
        fitted.append(_fit(classifier, samples, flags, options.seed))
        if not fitted[-1][0].unfit and (fitted[-1][0].accuracy.value or 1) >= _GOOD_ACCURACY:
            break
    subject, logits = max(fitted, key=lambda fit: (not fit[0].unfit, fit[0].accuracy.hits))
    if not subject.unfit:
        check_agreement(subject.model, subject.clean.images, logits)
        check_gradient(subject.model, subject.clean.images)
    return subject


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
    clean = read_clean(samples, model.preprocessing, seed)
    if flags.class_names and len(flags.class_names) != model.classes:
        raise InputError(f"--class-names lists {len(flags.class_names)} names for {model.classes} classes")
    offered = flags.class_names, samples.class_names, stated.class_names
    names = next((names for names in offered if names and len(names) == model.classes), None)
    candidates = recipes(model.preprocessing, flags, stated)
    model = model.with_preprocessing(
        choose_recipe(model, candidates, clean.images, clean.labels, names, bool(stated.mean))
    )
    logits, guessed = model.reference_logits(clean.images), model.preprocessing != candidates[0]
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
