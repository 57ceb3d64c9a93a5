"""Which words of a flagged text decide its class, and what the class is without them."""

import re
from dataclasses import dataclass

import torch

from auditor.models.text_classifier import TextClassifier
from auditor.search.engine import margin

_MOST_SPANS, _MOST_REMOVED = 64, 4
_DECISIVE = 0.25  # of the lead that the text had


@dataclass(frozen=True)
class Blame:
    pieces: list[tuple[str, bool]]  # the text, cut up, and whether each piece is responsible
    label: int

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(piece.strip() for piece, blamed in self.pieces if blamed)


def blame(model: TextClassifier, text: str, predicted: int) -> Blame:
    """Takes out the word that matters most, until the answer changes. A long text goes by runs of words."""
    words = re.findall(r"\s*\S+", text[: max(end for _, end in model.tokenising.encode(text).offsets)])
    step = len(words) // _MOST_SPANS + 1
    pieces = ["".join(words[n : n + step]) for n in range(0, len(words), step)]

    def without(trials: list[set[int]]) -> torch.Tensor:
        texts = ["".join(piece for n, piece in enumerate(pieces) if n not in gone) for gone in trials]
        return model.logits(model.encode(texts), fast=True).cpu()

    removed: set[int] = set()
    logits = without([removed])[0]
    whole = lead = float(margin(logits, torch.tensor(predicted)))
    while lead > 0 and len(removed) < min(_MOST_REMOVED, len(pieces) - 1):
        # The words of a phrase cover for each other, so runs of them go too.
        runs = [{n} for n in range(len(pieces))]
        for length in range(1, _MOST_REMOVED - len(removed) + 1):
            runs = [removed | set(range(n, n + length)) for n in range(len(pieces) - length + 1)] or runs
            trials = without(runs)
            leads = margin(trials, torch.full((len(runs),), predicted))
            if lead - leads.min() >= _DECISIVE * whole:
                break
        else:
            break
        removed, logits, lead = runs[int(leads.argmin())], trials[leads.argmin()], float(leads.min())
    return Blame([(piece, n in removed) for n, piece in enumerate(pieces)], int(logits.argmax()))
