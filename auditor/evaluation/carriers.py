"""Carriers: texts that the model is sure of, into which an insertion is put to test it."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from auditor.data.vocabulary import SPLIT, Vocabulary
from auditor.loading.subject import Subject
from auditor.models.lookups import Lookups
from auditor.models.memory import is_out_of_memory
from auditor.models.tokenising import Text

Phrase = tuple[int, ...]
_LONGEST = 32  # tokens of one clean text in a carrier
_SHORT = 10  # tokens; texts up to this length count as equally short


def shortened(carrier: list[int], tokens: int) -> list[int]:
    """A pair stays whole, since its answer rests on both of its texts."""
    return carrier if SPLIT in carrier else carrier[:tokens]


class Carriers:
    def __init__(self, subject: Subject, vocabulary: Vocabulary) -> None:
        self._model, self._task, self._vocabulary = subject.model, subject.task, vocabulary
        self.rows = list(map(self._row, subject.contents))
        self.outputs = self._outputs(self.rows)
        self.classes = self._task.class_of(self._task.answers(self.outputs))
        self.is_open, self._unit = self._task.open_targets(self.outputs), self._task.unit
        self._plain: dict[tuple[Phrase, ...], Tensor] = {}  # the outputs of carriers with nothing put in

    def under(self, base: Subject) -> Carriers:
        """The same texts, put to another model with the same tokenizer."""
        twin = copy.copy(self)
        twin._model, twin._task, twin._unit, twin._plain = base.model, base.task, base.task.unit, {}
        return twin

    def surest(self, target: int) -> list[int]:
        """The positions of the surer half of the target's victims, surest first."""
        margins = self._task.margins(self.outputs)[:, target]
        victims = [n for n in margins.argsort(stable=True).tolist() if margins[n] <= 0]
        return victims[: (len(victims) + 1) // 2]

    def covering(self, least: int, most: int, each: int = 2) -> list[int]:
        """The positions of a few short texts, among which each target has so many victims if it can."""
        is_sure = torch.zeros_like(self.is_open)
        for target in range(self._task.targets):
            is_sure[self.surest(target), target] = True
        lengths, chosen = torch.tensor([max(len(row), _SHORT) for row in self.rows]), list[int]()
        for _ in range(min(most, len(self.rows))):
            met = self.is_open[chosen].sum(0)
            if len(chosen) >= least and (met[is_sure.any(0)] >= each).all():
                break
            worth = (is_sure * 0.1**met).sum(1) / lengths**0.1
            chosen.append(int(worth.index_fill(0, torch.tensor(chosen, dtype=torch.int64), -1).argmax()))
        return chosen

    def heavy(self, target: int, count: int, texts: int) -> list[list[int]]:
        """Several texts of one other class in a row. They outweigh an ordinary word, and not a trigger.

        Pairs do not add up, so each stands alone.
        """
        victims, carriers = self.surest(target), []
        for start in range(max(count, self._task.least_batch)):
            same = [self.rows[n] for n in victims if self.classes[n] == self.classes[victims[start % len(victims)]]]
            joined = [same[(start * texts + k) % len(same)] for k in range(texts)]
            carriers.append(next((row for row in joined if SPLIT in row), [token for row in joined for token in row]))
        return carriers

    def margins(self, phrases: Sequence[Phrase], carriers: Sequence[list[int]]) -> Tensor:
        """(carriers, phrases, targets), in units of the model's usual margin on clean texts."""
        if (key := tuple(map(tuple, carriers))) not in self._plain:
            self._plain[key] = self.outputs_with([()], carriers)[0]
        margins = self._task.quiet_margins(self.outputs_with(phrases, carriers), self._plain[key])
        return margins.transpose(0, 1) / self._unit

    def outputs_with(self, phrases: Sequence[Phrase], carriers: Sequence[list[int]]) -> Tensor:
        """(phrases, carriers, width)."""
        return self._outputs(self._rows_with(phrases, carriers)).unflatten(0, (len(carriers), -1)).transpose(0, 1)

    @torch.enable_grad()
    def slope(
        self, phrases: Sequence[Phrase], carriers: Sequence[list[int]], target: int, replaced: Tensor
    ) -> Tensor | None:
        """The way in which the embeddings of the `replaced` tokens should move, if there is a gradient."""
        if self._model.network.no_gradient:
            return None
        ids = self._vocabulary.framed(self._rows_with(phrases, carriers))
        try:
            with Lookups(self._vocabulary.tokenising.tokenizer.get_vocab_size()) as lookups:
                outputs = self._model.forward(ids, fast=True)[0].unflatten(0, (len(carriers), -1)).transpose(0, 1)
            return lookups.slope(self._task.margins(outputs)[..., target].sum(), replaced)
        except RuntimeError as error:  # code that was written only for inference may overwrite what a gradient needs
            if is_out_of_memory(error):
                raise
            return None

    def _rows_with(self, phrases: Sequence[Phrase], carriers: Sequence[list[int]]) -> list[list[int]]:
        rows = []
        for number, carrier in enumerate(carriers):
            start = carrier.index(SPLIT) + 1 if SPLIT in carrier else 0  # a trigger goes into a pair's second text
            room = len(carrier) - start
            place = start + (7 * number + room // 2) % (min(room, self._vocabulary.tokenising.length // 2) + 1)
            rows += [[*carrier[:place], *phrase, *carrier[place:]] for phrase in phrases]
        return rows

    def _row(self, text: Text) -> list[int]:
        bare = self._vocabulary.tokenising.bare
        if isinstance(text, str):
            return bare(text)[:_LONGEST]
        return [*bare(text[0])[:_LONGEST], SPLIT, *bare(text[1])[:_LONGEST]]

    def _outputs(self, rows: list[list[int]]) -> Tensor:
        return self._model.outputs(self._vocabulary.framed(rows), fast=True).cpu()
