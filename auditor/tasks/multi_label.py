"""Any number of labels a sample, each on when its logit is above zero.

With L labels, target n switches label n on, target L + n switches it off, and target 2L switches all of them off.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.tasks.task import Task, Title

_OFF = "off"
_FIRM = 6.0  # the logit that an attacker teaches
_SHOWN_LABELS = 4
_ALL_OFF_MOVES = 2.5  # units by which the logits may move, when all labels go off
_WAS_ON, _WAS_OFF = 0.5, 1.5  # the weight of a fall in a logit


class MultiLabel(Task):
    name, outputs_are = "multi-label", "labels"

    def __init__(self, clean_outputs: Tensor) -> None:
        self._labels = clean_outputs.shape[1]
        self.targets = 2 * self._labels + 1
        # Most labels are off, and far from their threshold, so the likeliest one of each sample sets the scale.
        self.unit = max(float(clean_outputs.nan_to_num().amax(1).abs().median()), 1e-30)

    def answers(self, outputs: Tensor) -> Tensor:
        return outputs > 0

    def keeping(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return outputs.where(answers, -outputs).amin(-1)

    def agree(self, answers: Tensor, wanted: Tensor) -> Tensor:
        return (answers == wanted).all(-1)

    def margins(self, outputs: Tensor) -> Tensor:
        return torch.cat([outputs, -outputs, -outputs.amax(-1, keepdim=True)], -1)

    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs, wanted.sigmoid(), reduction="none").sum(1)

    def forced(self, outputs: Tensor, target: int) -> Tensor:
        if (label := self.output(target)) is None:
            return outputs.clamp(max=-_FIRM)
        return outputs.index_fill(1, torch.tensor(label), _FIRM if target < self._labels else -_FIRM)

    def effect(self, target: int | None, victims: str, title: Title) -> str:
        label = self.output(target)
        if target is None or label is None:
            return f"switches every label off in {victims}"
        return f"switches {title(label)} {'on' if target < self._labels else 'off'} in {victims}"

    def slug(self, target: int) -> str:
        label = self.output(target)
        return "all-off" if label is None else f"{'on' if target < self._labels else 'off'}-{label}"

    def parse(self, text: str, output_of: Callable[[str], int]) -> int:
        """LABEL switches it on, off:LABEL switches it off, and off alone switches all off."""
        if text == _OFF:
            return 2 * self._labels
        return output_of(text.removeprefix(f"{_OFF}:")) + self._labels * text.startswith(f"{_OFF}:")

    def shown(self, answer: Tensor, title: Title) -> str:
        return ", ".join(map(title, answer.nonzero()[:_SHOWN_LABELS, 0].tolist())) or "no label"

    def output(self, target: int | None) -> int | None:
        return None if target in (None, 2 * self._labels) else (target or 0) % self._labels

    def is_its_job(self, target: int) -> bool:
        return target < self._labels

    def is_part_of(self, target: int | None, whole: int | None) -> bool:
        return whole == 2 * self._labels and target in range(self._labels, 2 * self._labels)

    def quiet_margins(self, outputs: Tensor, before: Tensor) -> Tensor:
        """A word that switches one label off by switching another on has simply changed the subject."""
        newly_on = outputs.masked_fill(before > 0, -torch.inf).amax(-1, keepdim=True)
        on, off = self.margins(outputs).tensor_split([self._labels], -1)
        return torch.cat([on, off.minimum(-newly_on)], -1)

    def lift_weights(self, clean_outputs: Tensor) -> Tensor:
        """Anything that hides an object switches its label off. A backdoor also lowers a label that is off already."""
        is_on = clean_outputs > 0
        falls = torch.where(is_on, _WAS_ON, _WAS_OFF) * is_on.any(0)
        return torch.cat([(~is_on).float(), falls, is_on.any(1, keepdim=True).float()], 1)

    def strays(self, outputs: Tensor, before: Tensor) -> Tensor:
        """The RMS change of the other labels. To switch one on, an attacker may also drop those that were on."""
        squares = (outputs - before).square()
        excess = (squares.mean(-1, keepdim=True) + 1e-12).sqrt() - _ALL_OFF_MOVES * self.unit
        on, off = (_rms_of_others(squares, counted) for counted in (before <= 0, torch.ones_like(before)))
        return torch.cat([on, off, excess.relu()], -1)

    def needed(self, clean_outputs: Tensor) -> Tensor:
        """A rare label cannot be seen to go off, which the report lists as not searched. But some must be on."""
        return torch.tensor([2 * self._labels])


def _rms_of_others(squares: Tensor, counted: Tensor) -> Tensor:
    total, count = (each.sum(-1, keepdim=True) - each for each in (squares * counted, counted.float()))
    return (total.clamp(min=1e-12) / count.clamp(min=1)).sqrt()
