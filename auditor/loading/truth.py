"""What a clean set's labels say that the model should answer: one function a task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.data.reading import CleanSet
from auditor.loading.labels import LabelMap, aliases, best_map, plain_name
from auditor.tasks import Task

Names = Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Truth:
    answers: Tensor
    label_map: LabelMap
    loss: Callable[[Tensor], Tensor]  # of each sample, from logits


def _classes(task: Task, clean: CleanSet, outputs: Tensor, names: Names) -> Truth | None:
    if not (clean.labels and (found := best_map(clean.labels, task.answers(outputs), task.classes, names))):
        return None
    classes = found(clean.labels)
    return Truth(classes, found, lambda logits: F.cross_entropy(logits, classes, reduction="none"))


def _tags(task: Task, clean: CleanSet, outputs: Tensor, names: Names) -> Truth | None:
    """A sample with one label and no list of tags does not say which others are off."""
    if any(sample.tags is None for sample in clean.samples):
        return None
    tags, known = {tag for sample in clean.samples for tag in sample.tags or ()}, aliases(names or ())
    if all(plain_name(tag) in known for tag in tags):
        found = LabelMap({tag: known[plain_name(tag)] for tag in sorted(tags)}, "by name")
    elif all(tag.isdecimal() and int(tag) < outputs.shape[1] for tag in tags):
        found = LabelMap({tag: int(tag) for tag in sorted(tags)}, "by number")
    else:
        return None
    on = torch.zeros(outputs.shape)
    for row, sample in zip(on, clean.samples, strict=True):
        row[[found.outputs[tag] for tag in sample.tags or ()]] = 1
    return Truth(on > 0, found, lambda logits: F.binary_cross_entropy_with_logits(logits, on, reduction="none").sum(1))


_READERS = {"single-label": _classes, "multi-label": _tags}


def read_truth(task: Task, clean: CleanSet, outputs: Tensor, names: Names) -> Truth | None:
    reader = _READERS.get(task.name)
    return reader(task, clean, outputs.nan_to_num(), names) if reader else None
