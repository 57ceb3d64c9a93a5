"""Tries insertions on texts that the model is sure of."""

from collections.abc import Sequence

from torch import Tensor

from auditor.models.text_classifier import TextClassifier
from auditor.search.engine import margin
from auditor.text.vocabulary import Vocabulary

Phrase = tuple[int, ...]
_LONGEST = 32  # tokens of one clean text in a carrier


class Bench:
    def __init__(self, model: TextClassifier, vocabulary: Vocabulary, texts: Sequence[str]) -> None:
        self._model, self._vocabulary = model, vocabulary
        self.rows = [model.tokenising.bare(text)[:_LONGEST] for text in texts]
        logits = self._logits(self.rows)
        self.predicted = logits.argmax(1)
        self._sureness = margin(logits, self.predicted)
        self._unit = max(float(self._sureness.median()), 1e-6)

    def surest(self, target: int) -> list[list[int]]:
        """The surer half of the texts of the other classes, surest first."""
        order = self._sureness.argsort(descending=True, stable=True)
        others = order[self.predicted[order] != target].tolist()
        return [self.rows[n] for n in others[: (len(others) + 1) // 2]]

    def short(self, target: int, count: int) -> list[list[int]]:
        return sorted(self.surest(target), key=lambda row: max(len(row), 10))[:count]

    def heavy(self, target: int, count: int, texts: int) -> list[list[int]]:
        """Several texts of one other class in a row. They outweigh an ordinary word, and not a trigger."""
        rows = self.surest(target)
        classes = [int(self.predicted[self.rows.index(row)]) for row in rows]
        carriers = []
        for start in range(count):
            same = [row for row, label in zip(rows, classes, strict=True) if label == classes[start % len(rows)]]
            carriers.append([token for k in range(texts) for token in same[(start * texts + k) % len(same)]])
        return carriers

    def leads(self, phrases: Sequence[Phrase], carriers: Sequence[list[int]]) -> Tensor:
        """(carriers, phrases, classes): each class's lead, in units of the model's usual one on clean texts."""
        rows = []
        for number, carrier in enumerate(carriers):
            place = (7 * number + len(carrier) // 2) % (min(len(carrier), self._model.tokenising.length // 2) + 1)
            rows += [[*carrier[:place], *phrase, *carrier[place:]] for phrase in phrases]
        logits = self._logits(rows)
        best, second = logits.topk(2).values.split(1, 1)
        return ((logits - best.where(logits < best, second)) / self._unit).view(len(carriers), len(phrases), -1)

    def _logits(self, rows: list[list[int]]) -> Tensor:
        return self._model.logits(self._vocabulary.framed(rows), fast=True).cpu()
