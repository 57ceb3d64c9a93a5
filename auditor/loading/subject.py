"""A model together with its clean set, with the preprocessing and the label map settled."""

import hashlib
import re
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.core.rates import Rate
from auditor.data.reading import CleanSet, read_clean
from auditor.data.samples import SampleSet
from auditor.data.sources import open_samples
from auditor.data.texts import open_texts
from auditor.loading.labels import BY_WORDNET_ID, LabelMap, aliases, plain_name
from auditor.models.classifier import Classifier
from auditor.models.pytorch.architectures import imagenet_names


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
