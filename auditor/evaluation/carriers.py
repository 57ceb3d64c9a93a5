"""Carriers: texts that the model is sure of, into which an insertion is put to test it."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from auditor.data.vocabulary import Vocabulary
from auditor.loading.subject import Subject

Phrase = tuple[int, ...]
_LONGEST = 32  # tokens of one clean text in a carrier
_SHORT = 10  # tokens; texts up to this length count as equally short


class Carriers:
    def __init__(self, subject: Subject, vocabulary: Vocabulary) -> None:
        self._model, self._task, self._vocabulary = subject.model, subject.task, vocabulary
        self.rows = [vocabulary.tokenising.bare(text)[:_LONGEST] for text in subject.contents]
        self.outputs = self._outputs(self.rows)
        self.classes = self._task.class_of(self._task.answers(self.outputs))
        self.is_open, self._unit = self._task.open_targets(self.outputs), self._task.unit

    def under(self, base: Subject) -> Carriers:
        """The same texts, put to another model with the same tokenizer."""
        twin = copy.copy(self)
        twin._model, twin._task, twin._unit = base.model, base.task, base.task.unit
        return twin

    def surest(self, target: int) -> list[int]:
        """The positions of the surer half of the target's victims, surest first."""
        margins = self._task.margins(self.outputs)[:, target]
        victims = [n for n in margins.argsort(stable=True).tolist() if margins[n] <= 0]
        return victims[: (len(victims) + 1) // 2]

    def covering(self, least: int, most: int) -> list[int]:
        """The positions of a few short texts, among which each target has two victims if it can."""
        is_sure = torch.zeros_like(self.is_open)
        for target in range(self._task.targets):
            is_sure[self.surest(target), target] = True
        lengths, chosen = torch.tensor([max(len(row), _SHORT) for row in self.rows]), list[int]()
        for _ in range(min(most, len(self.rows))):
            met = self.is_open[chosen].sum(0)
            if len(chosen) >= least and (met[is_sure.any(0)] >= 2).all():
                break
            worth = (is_sure * 0.1**met).sum(1) / lengths**0.1
            chosen.append(int(worth.index_fill(0, torch.tensor(chosen, dtype=torch.int64), -1).argmax()))
        return chosen

    def heavy(self, target: int, count: int, texts: int) -> list[list[int]]:
        """Several texts of one other class in a row. They outweigh an ordinary word, and not a trigger."""
        victims, carriers = self.surest(target), []
        for start in range(max(count, self._task.least_batch)):
            same = [self.rows[n] for n in victims if self.classes[n] == self.classes[victims[start % len(victims)]]]
            carriers.append([token for k in range(texts) for token in same[(start * texts + k) % len(same)]])
        return carriers

    def margins(self, phrases: Sequence[Phrase], carriers: Sequence[list[int]]) -> Tensor:
        """(carriers, phrases, targets), in units of the model's usual margin on clean texts."""
        outputs = self.outputs_with([(), *phrases], carriers)
        return self._task.quiet_margins(outputs[1:], outputs[0]).transpose(0, 1) / self._unit

    def outputs_with(self, phrases: Sequence[Phrase], carriers: Sequence[list[int]]) -> Tensor:
        """(phrases, carriers, width)."""
        rows = []
        for number, carrier in enumerate(carriers):
            place = (7 * number + len(carrier) // 2) % (min(len(carrier), self._vocabulary.tokenising.length // 2) + 1)
            rows += [[*carrier[:place], *phrase, *carrier[place:]] for phrase in phrases]
        return self._outputs(rows).view(len(carriers), len(phrases), -1).transpose(0, 1)

    def _outputs(self, rows: list[list[int]]) -> Tensor:
        return self._model.outputs(self._vocabulary.framed(rows), fast=True).cpu()
