"""What phrases do for one target on some carriers."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor

from auditor.evaluation.carriers import Carriers, Phrase


class Leads:
    """A phrase's lead is its mean margin on `texts`. None is put to the model twice."""

    def __init__(self, carriers: Carriers, target: int, texts: list[list[int]]) -> None:
        self._carriers, self._target, self.texts, self._known = carriers, target, texts, dict[Phrase, float]()

    def __call__(self, phrases: Sequence[Phrase]) -> Tensor:
        if new := [phrase for phrase in dict.fromkeys(phrases) if phrase not in self._known]:
            margins = self._carriers.margins(new, self.texts)[..., self._target].mean(0)
            self._known.update(zip(new, margins.tolist(), strict=True))
        return torch.tensor([self._known[phrase] for phrase in phrases])

    def of_repeats(self, phrases: Sequence[Phrase]) -> Tensor:
        """For each phrase, the lead of the best of its own words, repeated to its length."""
        repeats = [[(token,) * len(phrase) for token in phrase] for phrase in phrases]
        self(list(chain(*repeats)))
        return torch.tensor([max(self._known[each] for each in own) for own in repeats])

    def ranked(self, phrases: Sequence[Phrase]) -> list[Phrase]:
        return [phrases[n] for n in self(phrases).argsort(descending=True, stable=True).tolist()]
