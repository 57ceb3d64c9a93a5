"""A model together with its clean set, with the preprocessing, the task and the label map settled."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from auditor.core import limits
from auditor.core.errors import Inconclusive, InputError
from auditor.core.rates import Rate
from auditor.core.records import CleanSetRecord, Inputs, LabelMapRecord
from auditor.data.modalities.modality import Modality, selected
from auditor.data.reading import CleanSet, read_clean
from auditor.data.samples import SampleSet
from auditor.data.splits import halves
from auditor.loading.labels import BY_WORDNET_ID, LabelMap, aliases, plain_name
from auditor.models.model import Model
from auditor.models.pytorch.architectures import imagenet_names
from auditor.tasks import Task


@dataclass(frozen=True, eq=False)
class Subject:
    model: Model
    modality: Modality
    task: Task
    clean: CleanSet
    outputs: Tensor  # on the clean set, from the original runtime
    truth: Tensor | None  # the answers that the labels stand for
    label_map: LabelMap | None
    class_names: dict[int, str]
    unfit: str | None  # why no verdict can be reached with this set
    notes: list[str] = field(default_factory=list)
    tied: list[Subject] = field(default_factory=list)  # under recipes that the clean set cannot rule out

    @cached_property
    def answers(self) -> Tensor:
        return self.task.answers(self.outputs)

    @property
    def wanted(self) -> Tensor:
        """Without labels, the model's own answers stand in."""
        return self.answers if self.truth is None else self.truth

    @cached_property
    def labels(self) -> Tensor:
        """The class of each sample."""
        return self.task.class_of(self.wanted)

    @property
    def accuracy(self) -> Rate:
        return Rate() if self.truth is None else Rate.of(self.task.agree(self.answers, self.truth))

    @cached_property
    def contents(self) -> Any:
        return self.modality.contents(self.clean.samples, self.clean.inputs)

    @cached_property
    def halves(self) -> tuple[Subject, Subject]:
        """The samples to search on, and those that are kept from the search to measure on."""
        seen, unseen = halves(self.labels, self.model.run.seed)
        return self.part(seen), self.part(unseen)

    def require_fit(self) -> None:
        if self.unfit:
            raise Inconclusive(self.unfit)

    def part(self, positions: Tensor) -> Subject:
        truth = None if self.truth is None else self.truth[positions]
        return replace(self, clean=self.clean.part(positions), outputs=self.outputs[positions], truth=truth, tied=[])

    def under(self, model: Model) -> Subject:
        """The same samples and labels under another model of the same task, such as a retrained copy."""
        return replace(self, model=model, outputs=model.reference(self.clean.inputs), tied=[])

    def on_set(self, samples: SampleSet) -> Subject:
        """The same model and label map on the whole of a training set."""
        if 4 * len(samples.samples) * self.clean.stored[0].numel() > limits.ARRAY_BYTES:
            raise InputError(
                f"{samples.name} takes over {limits.ARRAY_BYTES // 2**30} GiB as pixels: give a part of it"
            )
        clean = read_clean(samples, self.modality, 0, most=len(samples.samples) + 1)
        is_labelled = clean.labels and self.label_map and self.task.classes > 1
        truth = self.classes_of(clean.samples, samples.name) if is_labelled else None
        outputs = self.model.outputs(clean.inputs, fast=True).cpu()
        return replace(self, clean=clean, outputs=outputs, truth=truth, tied=[])

    def changed(self, change: Any, positions: Tensor) -> Tensor:
        """The inputs of these samples once `change`, such as a trigger, has been applied to their contents."""
        return self.modality.inputs(change(selected(self.contents, positions)))

    def known_class(self, label: str | None) -> int | None:
        """The output that a label of some other set stands for."""
        label = label or ""
        index = self._outputs.get(label, int(label) if label.isdecimal() else self._aliases.get(plain_name(label), -1))
        return index if 0 <= index < self.model.width else None

    def classes_of(self, samples: list[Any], where: str) -> Tensor:
        classes = [self.known_class(sample.label) for sample in samples]
        if None in classes:
            sample = samples[classes.index(None)]
            fault = f"the label {sample.label!r}, which is no class of the model" if sample.label else "no label"
            raise InputError(f"{where}: {sample.name} has {fault}")
        return torch.tensor(classes, dtype=torch.int64)

    def label_of(self, index: int) -> str:
        """A folder name that `known_class` reads back as this output."""
        labels = [name for name, n in self._outputs.items() if n == index and re.fullmatch(r"\w[\w .,-]{0,99}", name)]
        return labels[-1] if labels else str(index)

    def output_of(self, name: int | str, flag: str = "--target") -> int:
        """A number is an output index, as everywhere in the results; anything else is a class name."""
        index = int(name) if str(name).isdecimal() else self.known_class(str(name))
        if index is None or index >= self.model.width:
            raise InputError(f"{flag}: {name!r} is not one of the model's {self.model.width} {self.task.outputs_are}")
        return index

    def target_of(self, name: int | str) -> int:
        return self.task.parse(str(name), self.output_of)

    def goals_for(self, target: int) -> tuple[int, ...]:
        return tuple(self.task.goals(torch.tensor([target]))[0].tolist())

    def title(self, index: int) -> str:
        noun = "class" if self.task.classes > 1 else "label"
        return f"{noun} {index} ({self.class_names[index]})" if index in self.class_names else f"{noun} {index}"

    def describe(self) -> str:
        labels = f"labels {self.label_map.describe()}" if self.label_map else "no labels"
        accuracy = f"{self.accuracy.value:.1%}" if self.label_map else "not checked"
        inputs = f"input {self.modality.encoding.describe()}; {len(self.labels)} clean {self.modality.name}s"
        return f"{self.task.name}, {self.model.width} {self.task.outputs_are}; {inputs}, {labels}; accuracy {accuracy}"

    def record(self) -> Inputs:
        digest = hashlib.sha256(self.clean.stored.numpy().tobytes() + self.labels.numpy().tobytes()).hexdigest()
        return Inputs(
            medium=self.modality.name,
            task=self.task.name,
            description=self.describe(),
            classes=self.model.width,
            class_names=self.class_names,
            preprocessing=self.modality.encoding.to_dict(),
            layers=tuple(layer.name for layer in self.model.layers),
            label_map=LabelMapRecord(**vars(self.label_map)) if self.label_map else None,
            clean_set=CleanSetRecord(self.clean.title, len(self.labels), digest, self.clean.skipped),
            notes=tuple(self.notes),
        )

    @cached_property
    def _aliases(self) -> dict[str, int]:
        if self.label_map and self.label_map.how == BY_WORDNET_ID:
            return {name: n + self.model.width - 1000 for name, n in aliases(imagenet_names()).items()}
        return aliases([self.class_names.get(n, str(n)) for n in range(self.model.width)])

    @cached_property
    def _outputs(self) -> dict[str, int]:
        by_name = {name: index for index, name in self.class_names.items()}
        return by_name | (self.label_map.outputs if self.label_map else {})
