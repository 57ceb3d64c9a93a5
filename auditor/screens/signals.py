"""What each screen reads off an input, before it is compared with the clean samples' readings."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from auditor.screens.distance import Neighbourhoods
from auditor.screens.orion import SideNets, dissent, orion_score
from auditor.screens.ted import Bank
from auditor.screens.traces import Trace


@dataclass(frozen=True, eq=False)
class Rows:
    """Tensors that share their first axis: one row an input."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, index: Tensor | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True, eq=False)
class Signals(Rows):
    predicted: Tensor
    known: Tensor  # whether the predicted class has a clean sample
    lead: Tensor
    tell: Tensor
    lost: Tensor
    to_class: Tensor  # log distances a layer: to the nearest clean sample of the predicted class
    to_others: Tensor  # and to that of any other
    dissent: Tensor
    ranks: Tensor
    far_ranks: Tensor
    orion: Tensor
    side_vote: Tensor
    penultimate: Tensor


class Readers:
    """The screens, fitted on some clean samples. `originals` marks those that are not shifted copies."""

    def __init__(self, clean: Trace, labels: Tensor, originals: Tensor, neighbours: int | None) -> None:
        self._labels = labels
        self._side_nets, self._neighbourhoods = SideNets(clean, labels), Neighbourhoods(clean, labels)
        self._bank = Bank(clean[originals].grids, labels[originals], neighbours)

    def __call__(self, inputs: Trace) -> Signals:
        predicted, outputs = inputs.predicted, self._side_nets.outputs(inputs)
        to_class, to_others = self._neighbourhoods.log_distances(inputs)
        ranks, far_ranks = self._bank.ranks(inputs.grids, predicted)
        return Signals(
            predicted=predicted,
            known=torch.isin(predicted, self._labels),
            lead=-inputs.logits.topk(2).values.diff()[:, 0],
            tell=inputs.tell,
            lost=inputs.lost,
            to_class=to_class,
            to_others=to_others,
            dissent=dissent(outputs, predicted),
            ranks=ranks,
            far_ranks=far_ranks,
            orion=orion_score(outputs, inputs.logits),
            side_vote=outputs.mean(1),
            penultimate=inputs.grids[-1],
        )
