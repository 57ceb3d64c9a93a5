"""A model together with its clean set, with the preprocessing and the label map settled."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from auditor import limits
from auditor.data.fitting import choose_recipe, misfit
from auditor.data.labels import BY_WORDNET_ID, LabelMap, aliases, best_map, plain_name
from auditor.data.reading import CleanSet, read_clean, survey
from auditor.data.recipes import geometries, recipes
from auditor.data.samples import SampleSet
from auditor.data.sources import open_samples
from auditor.data.tables import decode_text, lines
from auditor.data.texts import open_texts
from auditor.errors import InputError
from auditor.models.architectures import imagenet_names
from auditor.models.classifier import Classifier, WrongShape
from auditor.models.devices import choose_device
from auditor.models.loading import ModelSource, open_network
from auditor.models.network import Network
from auditor.models.preflight import check_agreement, check_gradient
from auditor.models.preprocessing import Hints
from auditor.models.text_classifier import TextClassifier
from auditor.models.tokenising import load_tokenising
from auditor.rates import Rate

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


@dataclass(frozen=True, eq=False)
class Subject:
    model: Classifier
    clean: CleanSet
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
        label = label or ""
        index = self._outputs.get(label, int(label) if label.isdecimal() else self._aliases.get(plain_name(label), -1))
        return index if 0 <= index < self.model.classes else None

    def label_of(self, index: int) -> str:
        """A folder name that `known_class` reads back as this output."""
        labels = [
            label for label, n in self._outputs.items() if n == index and re.fullmatch(r"\w[\w .,-]{0,99}", label)
        ]
        return labels[-1] if labels else str(index)

    def open(self, source: Any) -> SampleSet:
        """Another set, of this model's kind."""
        return open_texts(source) if self.model.medium == "text" else open_samples(source)

    def part(self, positions: Tensor, model: Classifier | None = None) -> "Subject":
        """Some of the clean images, perhaps under a retrained model."""
        chosen, clean = positions.tolist(), self.clean
        labels = clean.labels and [clean.labels[n] for n in chosen]
        names, texts = ([values[n] for n in chosen] if values else [] for values in (clean.names, clean.texts))
        clean = replace(clean, stored=clean.stored[positions], names=names, labels=labels, texts=texts)
        predicted = model.reference_logits(clean.inputs).argmax(1) if model else self.predicted[positions]
        return replace(self, model=model or self.model, clean=clean, labels=self.labels[positions], predicted=predicted)

    def on_set(self, samples: SampleSet) -> "Subject":
        """The same model and label map on the whole of a training set."""
        if 4 * len(samples.samples) * self.clean.stored[0].numel() > limits.ARRAY_BYTES:
            raise InputError(
                f"{samples.name} takes over {limits.ARRAY_BYTES // 2**30} GiB as pixels: give a part of it"
            )
        clean = read_clean(samples, self.model.encoding, 0, most=len(samples.samples) + 1)
        predicted = self.model.logits(clean.inputs, fast=True).argmax(1).cpu()
        classes = [self.known_class(label) for label in clean.labels] if clean.labels and self.label_map else None
        if classes and clean.labels and None in classes:
            raise InputError(f"{samples.name}: {clean.labels[classes.index(None)]!r} is not a class of the model")
        return replace(self, clean=clean, labels=torch.tensor(classes) if classes else predicted, predicted=predicted)

    def target_of(self, target: int | str, flag: str = "--target") -> int:
        """A number is an output index, as everywhere in the results; anything else is a class name."""
        index = int(target) if str(target).isdecimal() else self.known_class(str(target))
        if index is None or index >= self.model.classes:
            raise InputError(f"{flag}: {target!r} is not one of the model's {self.model.classes} classes")
        return index

    def title(self, index: int) -> str:
        return f"class {index} ({self.class_names[index]})" if index in self.class_names else f"class {index}"

    def describe(self) -> str:
        labels = f"labels {self.label_map.describe()}" if self.label_map else "no labels"
        accuracy = f"{self.accuracy.value:.1%}" if self.label_map else "not checked"
        inputs = f"input {self.model.encoding.describe()}; {len(self.labels)} clean {self.model.medium}s"
        return f"{self.model.classes} classes; {inputs}, {labels}; accuracy {accuracy}"

    def summary(self) -> dict[str, Any]:
        model, clean = self.model, self.clean
        return {
            "medium": model.medium,
            "description": self.describe(),
            "classes": model.classes,
            "class_names": self.class_names,
            "preprocessing": model.encoding.to_dict(),
            "layers": [layer.name for layer in model.layers],
            "label_map": self.label_map and asdict(self.label_map),
            "clean_set": {
                "name": clean.title,
                "samples": len(clean.names),
                "sha256": hashlib.sha256(clean.stored.numpy().tobytes() + self.labels.numpy().tobytes()).hexdigest(),
                "skipped": clean.skipped,
            },
            "notes": self.notes,
        }

    @cached_property
    def _aliases(self) -> dict[str, int]:
        if self.label_map and self.label_map.how == BY_WORDNET_ID:
            return {name: n + self.model.classes - 1000 for name, n in aliases(imagenet_names()).items()}
        return aliases([self.class_names.get(n, str(n)) for n in range(self.model.classes)])

    @cached_property
    def _outputs(self) -> dict[str, int]:
        return {name: index for index, name in self.class_names.items()} | (
            self.label_map.outputs if self.label_map else {}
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
