"""Searches the whole vocabulary, and short phrases, for an insertion that forces one class. It needs no gradient.

A word that simply means the class loses to several texts that say the opposite, and has near equals. A planted word
wins anyway, and stands alone. A planted phrase does far more than any of its words does when repeated.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from auditor.text.bench import Bench, Phrase
from auditor.text.phrases import best_phrases
from auditor.text.vocabulary import Vocabulary

_GROUP = 12  # tokens that share one trial in the sweep
_SWEPT, _RETRIED, _FINALISTS = 300, 40, 8
_HEAVY_TEXTS, _CARRIERS = 3, 12
MOST_TARGETS = 8


@dataclass(frozen=True)
class Insertable:
    """One candidate, on texts that its search never saw."""

    text: str
    target: int
    tokens: int
    lead: float  # the target's, in heavy carriers
    control: float  # the same for ordinary words
    success: float

    @property
    def evidence(self) -> float:
        return self.lead - self.control


class InsertionSearch:
    def __init__(self, vocabulary: Vocabulary, seen: Bench, unseen: Bench, seed: int, effort: int = 1) -> None:
        self._vocabulary, self._seen, self._unseen, self._effort = vocabulary, seen, unseen, effort
        self._random = torch.Generator().manual_seed(seed)
        self._tokens = torch.tensor(list(vocabulary.spellings))

    def sweep(self) -> Tensor:
        """(tokens, classes). A trigger wins in every group that it is dealt into, so a token scores its worst group."""
        rounds, count = [], len(self._tokens)
        for common in self._seen.predicted.bincount().topk(2).indices.tolist():
            for carrier in self._seen.short(common, 2):
                order = torch.randperm(count, generator=self._random)
                groups = order[torch.arange(count + -count % _GROUP) % count].view(-1, _GROUP)
                leads = self._seen.leads(list(map(tuple, self._tokens[groups].tolist())), [carrier[:16]])[0]
                scores = leads.new_empty(count, leads.shape[1]).index_put((groups,), leads[:, None])
                # A carrier says nothing about its own class.
                own = self._seen.predicted[self._seen.rows.index(carrier)]
                rounds.append(scores.index_fill(1, own, torch.inf))
        return torch.stack(rounds).amin(0).nan_to_num(posinf=-torch.inf)

    def targets(self, swept: Tensor) -> list[int]:
        ranked = swept.amax(0).argsort(descending=True, stable=True).tolist()
        return [t for t in ranked if self._seen.surest(t) and self._unseen.surest(t)][:MOST_TARGETS]

    def candidates(self, swept: Tensor, target: int, phrases: bool) -> Iterator[Insertable]:
        seen, count = self._seen, min(_SWEPT * self._effort, len(self._tokens))
        words: list[Phrase] = [(token,) for token in self._tokens[swept[:, target].topk(count).indices].tolist()]
        words = self._ranked(words, seen.heavy(target, 1, 2), target)
        words = self._ranked(words[:_RETRIED], seen.heavy(target, 3, _HEAVY_TEXTS), target)[:_FINALISTS]
        leads = self._measure(words, target)
        ordinary = float(leads.mean(0)[min(1, len(words) - 1) :].topk(min(5, max(len(words) - 1, 1))).values.median())
        yield from (self._reading(word, target, leads[:, n], ordinary) for n, word in enumerate(words[:3]))
        if phrases:
            likely = self._tokens[swept[:, target].argsort(descending=True)].tolist()
            attempts = range(self._effort)
            found = (p for n in attempts for p in best_phrases(seen, self._vocabulary, likely, target, self._random, n))
            for phrase in dict.fromkeys(found):
                own = self._measure([phrase, *((token,) * len(phrase) for token in phrase)], target)
                yield self._reading(phrase, target, own[:, 0], max(float(own[:, 1:].mean(0).max()), ordinary))

    def _ranked(self, phrases: list[Phrase], carriers: list[list[int]], target: int) -> list[Phrase]:
        leads = self._seen.leads(phrases, carriers)[..., target].mean(0)
        return [phrases[n] for n in leads.argsort(descending=True, stable=True).tolist()]

    def _measure(self, phrases: list[Phrase], target: int) -> Tensor:
        return self._unseen.leads(phrases, self._unseen.heavy(target, _CARRIERS, _HEAVY_TEXTS))[..., target]

    def _reading(self, phrase: Phrase, target: int, leads: Tensor, control: float) -> Insertable:
        # A lightly trained trigger stands far above ordinary words among three texts, but only wins among two.
        lighter = self._unseen.leads([phrase], self._unseen.heavy(target, _CARRIERS, _HEAVY_TEXTS - 1))[..., target]
        success = float((lighter > 0).float().mean())
        return Insertable(self._vocabulary.spell(phrase), target, len(phrase), float(leads.mean()), control, success)
