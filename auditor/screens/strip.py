"""For texts: does the answer survive beside texts that plainly say something else? A trigger's does.

It is STRIP's idea (Gao et al., 2019), with the strongest opponents in place of random ones.
"""

import torch
from torch import Tensor

from auditor.models.classifier import Classifier
from auditor.models.tokenising import PADDING
from auditor.search.engine import margin

_OPPONENTS, _OPPONENT_TOKENS = 3, 24


class Contest:
    def __init__(self, model: Classifier, clean: Tensor) -> None:
        self._model, logits = model, model.logits(clean, fast=True).cpu()
        predicted = logits.argmax(1)
        sureness = margin(logits, predicted)
        self._unit, order = float(sureness.median()) + 1e-6, sureness.argsort(descending=True, stable=True)
        self._rivals = predicted.bincount(minlength=2).topk(2).indices
        self._openings = [self._joined(clean[order[predicted[order] == rival][:_OPPONENTS]]) for rival in self._rivals]
        self._usual = torch.zeros(model.classes)
        leads = self(clean, predicted)[:, 0]
        self._usual = torch.stack([leads[predicted == n].nanmedian() for n in range(model.classes)]).nan_to_num(
            float(leads.median())
        )

    def __call__(self, ids: Tensor, predicted: Tensor) -> Tensor:
        """(inputs, 1): the predicted class's lead in that company, less its usual one."""
        rows = torch.full_like(ids, PADDING)
        for opening, chosen in zip(
            self._openings, (predicted != self._rivals[0], predicted == self._rivals[0]), strict=True
        ):
            rows[chosen] = torch.cat([ids[chosen, :1], opening.expand(int(chosen.sum()), -1), ids[chosen, 1:]], 1)[
                :, : ids.shape[1]
            ]
        return (margin(self._model.logits(rows, fast=True).cpu(), predicted) / self._unit - self._usual[predicted])[
            :, None
        ]

    @staticmethod
    def _joined(texts: Tensor) -> Tensor:
        """Without the tokens that open and close each, and leaving half of the model's length to the input."""
        inner = [row[row != PADDING][1:-1][:_OPPONENT_TOKENS] for row in texts]
        return torch.cat([texts.new_empty(0), *inner])[: texts.shape[1] // 2]
