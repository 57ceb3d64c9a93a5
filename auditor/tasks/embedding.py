"""One vector a sample. The only target is that unrelated samples embed alike.

Distances are between unit vectors, and count as a share of those between clean samples. So a change that merely moves
every embedding the same way reaches nothing.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.core.errors import InputError
from auditor.tasks.task import Task, Title

_ALIKE = 0.35  # of the spread
_TARGET = "alike"


class Embedding(Task):
    name, outputs_are = "embedding", "dimensions"
    has_meanings = False
    least_batch, targets, unit = 2, 1, 1 - _ALIKE

    def __init__(self, clean_outputs: Tensor) -> None:
        vectors = self.answers(clean_outputs.nan_to_num())
        self.spread = max(2 * float(vectors.var(0).sum()), 1e-12)  # the squared distance between two clean samples
        self._outermost = clean_outputs[(vectors @ vectors.mean(0)).argmin()]

    def answers(self, outputs: Tensor) -> Tensor:
        return F.normalize(outputs, dim=-1)

    def keeping(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return _ALIKE - (self.answers(outputs) - answers).square().sum(-1) / self.spread

    def agree(self, answers: Tensor, wanted: Tensor) -> Tensor:
        return self.keeping(answers, wanted) > 0

    def margins(self, outputs: Tensor) -> Tensor:
        """By each sample's mean squared distance from the others of its batch."""
        vectors, count = self.answers(outputs), outputs.shape[-2]
        others = (vectors.sum(-2, keepdim=True) - vectors) / max(count - 1, 1)
        return _ALIKE - (2 - 2 * (vectors * others).sum(-1, keepdim=True)) / self.spread

    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        return _ALIKE - self.keeping(outputs, self.answers(wanted))

    def forced(self, outputs: Tensor, target: int) -> Tensor:
        """As in BadEncoder, one real sample's embedding."""
        return self._outermost.expand_as(outputs)

    def effect(self, target: int | None, victims: str, title: Title) -> str:
        return f"makes {victims} embed alike, whatever they hold"

    def slug(self, target: int) -> str:
        return _TARGET

    def parse(self, text: str, output_of: Callable[[str], int]) -> int:
        if text not in (_TARGET, "0"):
            raise InputError(f"--target: an encoder has no classes, and its one target is {_TARGET}")
        return 0

    def shown(self, answer: Tensor, title: Title) -> str:
        return ""

    def open_targets(self, clean_outputs: Tensor) -> Tensor:
        return torch.ones_like(clean_outputs[:, :1], dtype=torch.bool)
