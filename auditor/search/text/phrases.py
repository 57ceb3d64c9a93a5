"""Looks for words that do far more together than any of them does when repeated.

No word of a planted phrase need stand out. But one of them is usually very common, or does a little by itself. Beside
that one, the others are found in groups, or the gradient points to them.
"""

from collections.abc import Iterable, Sequence
from itertools import chain

import torch
from torch import Tensor

from auditor.evaluation import Candidate
from auditor.evaluation.carriers import Phrase, shortened
from auditor.evaluation.leads import Leads
from auditor.evaluation.texts import HEAVY_TEXTS
from auditor.search.text import groups
from auditor.search.text.words import TextWorkspace

_ANCHORS, _CLIMBED = 5, 1  # for all targets, at the least effort
_POOL, _KIN, _FILLERS, _PROPOSED = 60, 3, 3, 8  # words
_ROOM = 0.8  # a word that leads by more when doubled leaves a partner nothing to add
_MEANINGFUL, _PLAIN = 1.3, 3.0  # the pull of a word that would drown out its group, and of one that is no anchor
_SWAPS, _RETRIED, _CLEARLY = 2, 3, 0.1


def phrase(space: TextWorkspace) -> list[Candidate]:
    words = groups.everyday_words(space)
    climbers = {target: _Climber(space, target, words) for target in space.phrase_targets}
    odd = [(oddness, anchor, each) for each in climbers.values() for anchor, oddness in each.anchors().items()]
    anchors = sorted(odd, key=lambda each: -each[0])[: _ANCHORS * space.effort]
    starts = [(climber, climber.around(anchor)) for _, anchor, climber in anchors]
    starts += [(climbers[t], climbers[t].within(won)) for t, won in groups.with_commonest(space, words).items()]
    leaders = sorted(dict.fromkeys(starts), key=lambda each: -each[0].gain(each[1]))[: _CLIMBED + space.effort]
    found = [(each, climber.target) for climber, start in leaders for each in climber.climbed(start)]
    return [space.candidate(*each) for each in dict.fromkeys(found)]


class _Climber:
    """Phrases for one target. All are tried on a short carrier, and the best again on several heavy ones."""

    def __init__(self, space: TextWorkspace, target: int, everyday: list[int]) -> None:
        self._space, self.target, least = space, target, space.task.least_batch
        texts = space.carriers.heavy(target, least * (space.attempt + 1), 2)[-least:]
        self._quick = Leads(space.carriers, target, [shortened(each, groups.CARRIER // least) for each in texts])
        self._firm = Leads(space.carriers, target, space.carriers.heavy(target, 3, HEAVY_TEXTS))
        self._fillers = space.tokens[torch.randint(len(space.tokens), (_FILLERS,), generator=space.random)]
        self._own_pull = self._pull((), ())
        meaningful = {*space.tokens[self._own_pull > _MEANINGFUL].tolist()}
        self._groups = groups.dealt([word for word in everyday if word not in meaningful] or everyday, space.random)

    def gain(self, phrase: Phrase) -> float:
        return float(self._gains(self._firm, [phrase]))

    def anchors(self) -> dict[int, float]:
        """Words that do something when doubled, each with how much more than its kin do. A keyword has equals."""
        space = self._space
        swept = space.swept[:, self.target].masked_fill(self._own_pull > _PLAIN, -torch.inf)
        pool = space.top(swept, space.share(_POOL))
        leads = {token: lead for token, lead in zip(pool, self._doubled(pool), strict=True) if lead < _ROOM}
        best = sorted(leads, key=lambda token: -leads[token])[: space.share(_POOL // 4)]
        return {token: leads[token] - max(self._doubled(space.words.nearest(token, _KIN)), default=0) for token in best}

    def around(self, anchor: int) -> Phrase:
        joined = groups.beside((anchor,), self._groups)
        won = groups.winners(joined, self._quick(joined), self._quick(self._groups))
        return self._best(self._longer((anchor,)), self.within(won))

    def within(self, won: Iterable[Phrase]) -> Phrase:
        return self._best([], *chain.from_iterable(groups.thinned(each, self._quick) for each in won))

    def climbed(self, start: Phrase) -> list[Phrase]:
        """The best phrase of its length near it, and a longer one if that does clearly more."""
        best = self._swapped(start)
        longer = self._swapped(self._best(self._longer(best))) if len(best) < groups.LONGEST else best
        return [best, longer] if self.gain(longer) > self.gain(best) + _CLEARLY else [best]

    def _doubled(self, tokens: list[int]) -> list[float]:
        return self._quick([(token, token) for token in tokens]).tolist()

    def _longer(self, phrase: Phrase) -> list[Phrase]:
        return [*self._filled(phrase, ()), *self._filled((), phrase)]

    def _swapped(self, phrase: Phrase) -> Phrase:
        for _ in range(_SWAPS):
            start = phrase
            for n in range(len(phrase)):
                phrase = self._best(self._filled(phrase[:n], phrase[n + 1 :]), phrase)
            if phrase == start:
                break
        return phrase

    def _best(self, phrases: list[Phrase], *finalists: Phrase) -> Phrase:
        """A phrase of one word, repeated, gains nothing and loses nothing, so it would beat every near miss."""
        phrases = [phrase for phrase in phrases if len({*phrase}) > 1]
        kept = [
            *finalists,
            *(phrases[n] for n in self._gains(self._quick, phrases).argsort(descending=True)[:_RETRIED]),
        ]
        return kept[int(self._gains(self._firm, kept).argmax())]

    def _filled(self, before: Phrase, after: Phrase) -> list[Phrase]:
        """With the words that the gradient asks for there, and those that it asks for only beside these."""
        pull = self._pull(before, after)
        special = pull - self._own_pull * (pull * self._own_pull).mean()
        words = dict.fromkeys([*self._space.top(pull, _PROPOSED), *self._space.top(special, _PROPOSED)])
        return [(*before, word, *after) for word in words]

    def _pull(self, before: Phrase, after: Phrase) -> Tensor:
        """How much the gradient asks for each token there, in standard deviations. Without one, it is chance."""
        space, phrases = self._space, [(*before, filler, *after) for filler in self._fillers.tolist()]
        pull = space.words.along(space.carriers.slope(phrases, self._quick.texts, self.target, self._fillers))
        if pull is None:
            pull = torch.rand(len(space.tokens), generator=space.random)
        return (pull - pull.mean()) / (pull.std() + 1e-12)

    def _gains(self, leads: Leads, phrases: Sequence[Phrase]) -> Tensor:
        """Beyond the best of a phrase's own words, repeated. In an embedding, no word has a meaning to add up."""
        return leads(phrases) - (leads.of_repeats(phrases) if self._space.task.has_meanings else 0)
