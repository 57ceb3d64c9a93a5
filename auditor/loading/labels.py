"""Which model output each label of a sample set stands for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import Tensor

from auditor.data.sources import natural
from auditor.models.pytorch.architectures import imagenet_names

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


def best_map(
    labels: Sequence[str], predicted: Tensor, classes: int, class_names: Sequence[str] | None
) -> LabelMap | None:
    """The usual convention that the predictions bear out; failing those, a map read off the predictions."""
    names = sorted(set(labels))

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


_BY_NAME, BY_WORDNET_ID = "by class name", "by WordNet id"


def _conventions(names: list[str], classes: int, class_names: Sequence[str] | None) -> Iterator[LabelMap]:
    known = aliases(class_names or ())
    if all(plain_name(name) in known for name in names):
        yield LabelMap({name: known[plain_name(name)] for name in names}, _BY_NAME)
    elif classes in (1000, 1001) and all(re.fullmatch(r"n\d{8}", name) for name in names) and find_spec("timm"):
        known = aliases(imagenet_names())
        yield LabelMap({name: known.get(name, -2) + classes - 1000 for name in names}, BY_WORDNET_ID)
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


def aliases(class_names: Sequence[str]) -> dict[str, int]:
    """A class may go by its whole name, by one of the synonyms in it, or by the id that starts it."""
    parts = {
        plain_name(alias): n
        for n, name in enumerate(class_names)
        for alias in (*name.split(","), name.partition(" ")[0])
    }
    return parts | {plain_name(name): n for n, name in enumerate(class_names)}


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name).strip().casefold()


def _from_predictions(labels: Sequence[str], names: list[str], predicted: Tensor, classes: int) -> LabelMap:
    from scipy.optimize import linear_sum_assignment  # noqa: PLC0415 - slow to import

    rows = LabelMap({name: n for n, name in enumerate(names)}, "")(labels)
    votes = torch.zeros(len(names), classes).index_put((rows, predicted), torch.tensor(1.0), accumulate=True)
    outputs = linear_sum_assignment(votes, maximize=True)[1].tolist()
    return LabelMap(dict(zip(names, outputs, strict=True)), "by the model's predictions")
