"""STRIP (Gao et al., 2019) for texts: a trigger's answer survives beside texts that plainly say something else.

Departure: the strongest opponents take the place of random ones, and the margin that of the entropy.
"""

import torch
from torch import Tensor

from auditor.loading.subject import Subject
from auditor.models.tokenising import PADDING

_OPPONENTS, _OPPONENT_TOKENS = 3, 24


class Strip:
    def __init__(self, subject: Subject) -> None:
        self._model, self._task, clean = subject.model, subject.task, subject.clean.inputs
        predicted, sureness = subject.task.class_of(subject.answers), subject.task.sureness(subject.outputs)
        self._unit, order = float(sureness.median()) + 1e-6, sureness.argsort(descending=True, stable=True)
        self._rivals = predicted.bincount(minlength=2).topk(2).indices
        opponents = [order[predicted[order] == rival] for rival in self._rivals]
        if self._task.classes == 1:  # with no rival class, those that are furthest from what an attacker wants
            target = self._task.needed(subject.outputs)[0]
            opponents = [self._task.margin(subject.outputs, target).argsort(stable=True)] * 2
        self._openings = [self._joined(clean[each[:_OPPONENTS]]) for each in opponents]
        self._usual = torch.zeros(subject.task.classes)
        leads = self(clean, subject.answers)[:, 0]
        self._usual = torch.stack([leads[predicted == n].nanmedian() for n in range(subject.task.classes)]).nan_to_num(
            float(leads.median())
        )

    def __call__(self, ids: Tensor, answers: Tensor) -> Tensor:
        """(inputs, 1): the margin by which each keeps its answer in that company, less the usual one."""
        rows, predicted = torch.full_like(ids, PADDING), self._task.class_of(answers)
        is_first = predicted == self._rivals[0]
        for opening, chosen in zip(self._openings, (~is_first, is_first), strict=True):
            parts = ids[chosen, :1], opening.expand(int(chosen.sum()), -1), ids[chosen, 1:]
            rows[chosen] = torch.cat(parts, 1)[:, : ids.shape[1]]
        kept = self._task.keeping(self._model.outputs(rows, fast=True).cpu(), answers)
        return (kept / self._unit - self._usual[predicted])[:, None]

    @staticmethod
    def _joined(texts: Tensor) -> Tensor:
        """Without the tokens that open and close each, and leaving half of the model's length to the input."""
        inner = [row[row != PADDING][1:-1][:_OPPONENT_TOKENS] for row in texts]
        return torch.cat([texts.new_empty(0), *inner])[: texts.shape[1] // 2]
