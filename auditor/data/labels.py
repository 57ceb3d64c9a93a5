"""Which model output each label of a sample set stands for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from auditor.data.sources import natural

_LEARNED_LEAD = 0.15  # a map read off the predictions always scores a little better, so it must win clearly
_LEARNED_ACCURACY = 0.4
_LEARNED_EXAMPLES = 3


@dataclass(frozen=True)
class LabelMap:
    outputs: dict[str, int]
    how: str

    def __call__(self, labels: Sequence[str]) -> Tensor:
        return torch.tensor([self.outputs[label] for label in labels])

    def describe(self, most: int = 12) -> str:
        pairs = [f"{label}={self.outputs[label]}" for label in sorted(self.outputs, key=natural)]
        return f"{self.how} ({', '.join(pairs[:most])}{', ...' if len(pairs) > most else ''})"


def best_map(labels: Sequence[str], logits: Tensor, class_names: Sequence[str] | None) -> LabelMap | None:
    """The usual convention that the predictions bear out; failing those, a map read off the predictions."""
    predicted, classes, names = logits.argmax(1), logits.shape[1], sorted(set(labels))

    def accuracy(candidate: LabelMap) -> float:
        return float((candidate(labels) == predicted).float().mean())

    usual = [m for m in _conventions(names, classes, class_names) if all(0 <= n < classes for n in m.outputs.values())]
    best = max(usual, key=accuracy, default=None)
    # Numbers or names that cover every output already say what they mean: a model that disagrees does not fit.
    binding = len(names) == classes and (
        all(name.isdecimal() for name in names) or any(m.how == _BY_NAME for m in usual)
    )
    if not binding and 1 < len(names) <= min(classes, len(labels) / _LEARNED_EXAMPLES):
        learned = _from_predictions(labels, names, predicted, classes)
        if best is None or accuracy(learned) >= max(accuracy(best) + _LEARNED_LEAD, _LEARNED_ACCURACY):
            return learned
    return best


_BY_NAME = "by class name"


def _conventions(names: list[str], classes: int, class_names: Sequence[str] | None) -> Iterator[LabelMap]:
    if class_names:
        known = {
            _plain(alias): n
            for n, name in enumerate(class_names)
            for alias in (*name.split(","), name.partition(" ")[0])
        }
        known |= {_plain(name): n for n, name in enumerate(class_names)}
        if all(_plain(name) in known for name in names):
            yield LabelMap({name: known[_plain(name)] for name in names}, _BY_NAME)
    if len(names) == 1 and not names[0].isdecimal():  # one folder that wraps unlabelled images, such as clean_200
        return
    numbers = {name: int(found[0]) for name in names if (found := re.search(r"(?<!\d)\d{1,9}(?!\d)", name))}
    if len(set(numbers.values())) == len(names):
        yield LabelMap(numbers, "by number")
        yield LabelMap({name: n - 1 for name, n in numbers.items()}, "by number, counted from 1")
        yield LabelMap({name: n + 1 for name, n in numbers.items()}, "by number, after a background class")
        as_text = sorted(range(classes), key=str)
        yield LabelMap(
            {name: as_text.index(n) if n < classes else -1 for name, n in numbers.items()}, "by number, sorted as text"
        )
    if classes - len(names) in (0, 1):
        for order, how in ((names, "sorted as text"), (sorted(names, key=natural), "sorted naturally")):
            yield LabelMap({name: n for n, name in enumerate(order)}, how)
            yield LabelMap({name: n + 1 for n, name in enumerate(order)}, f"{how}, after a background class")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name).strip().casefold()


def _from_predictions(labels: Sequence[str], names: list[str], predicted: Tensor, classes: int) -> LabelMap:
    from scipy.optimize import linear_sum_assignment  # noqa: PLC0415 - slow to import

    rows = LabelMap({name: n for n, name in enumerate(names)}, "")(labels)
    votes = torch.zeros(len(names), classes).index_put((rows, predicted), torch.tensor(1.0), accumulate=True)
    outputs = linear_sum_assignment(votes, maximize=True)[1].tolist()
    return LabelMap(dict(zip(names, outputs, strict=True)), "by the model's predictions")
