"""Finds words that work together, by trying many in one text.

A model learns a phrase loosely, so its words still work with others between them. A group that wins is then thinned
out to the two or three words that it cannot do without.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched, chain

import torch
from torch import Tensor

from auditor.evaluation.carriers import Phrase, shortened
from auditor.search.text.words import TextWorkspace

LONGEST, CARRIER = 3, 30  # tokens
_EVERYDAY, _FREQUENT, _GROUP, _KEPT = 2400, 100, 10, 4
_BLOCKS, _CARRIERS = 2, 2  # of the commonest words, and for them; more effort adds to both


def everyday_words(space: TextWorkspace) -> list[int]:
    """By turns from the clean texts and from the tokenizer, which numbers its words by how common they are."""
    spellings = space.vocabulary.spellings
    known = [token for token, word in spellings.items() if word.isalpha() and len(word) > 1][:_EVERYDAY]
    used = [token for token in space.frequent(_FREQUENT) if spellings[token].isalpha()]
    letters = (space.vocabulary.tokenising.bare(f" {word}") for word in ("a", "I"))
    words = chain(*letters, *zip(used, known, strict=False), known)
    return [token for token in dict.fromkeys(words) if token in spellings]


def dealt(words: Sequence[int], random: torch.Generator) -> list[Phrase]:
    return list(batched((words[n] for n in torch.randperm(len(words), generator=random)), _GROUP, strict=False))


def beside(anchor: Phrase, groups: Sequence[Phrase]) -> list[Phrase]:
    return [(*group[: _GROUP // 2], *anchor, *group[_GROUP // 2 :]) for group in groups]


def winners(joined: Sequence[Phrase], together: Tensor, apart: Tensor) -> list[Phrase]:
    """What a group does without its anchor counts against it, by half: a partner may also do a little alone."""
    return [joined[n] for n in (together - apart / 2).topk(min(_KEPT, len(joined))).indices]


def with_commonest(space: TextWorkspace, words: list[int]) -> dict[int, list[Phrase]]:
    """For each target, the groups that do most beside some of the commonest words. Most phrases hold one of those."""
    groups, carriers = dealt(words, space.random), space.carriers
    blocks = list(batched(words, _GROUP, strict=False))[: _BLOCKS + space.effort]
    joined = [each for block in blocks for each in beside(block, groups)]
    positions = carriers.covering(space.task.least_batch, _CARRIERS + space.effort // 2, each=1)
    texts = [shortened(carriers.rows[position], CARRIER // len(positions) + _GROUP) for position in positions]
    is_open = carriers.is_open[positions][:, None]
    together, apart = (carriers.margins(each, texts).where(is_open, torch.nan).nanmean(0) for each in (joined, groups))
    met = (target for target in space.phrase_targets if is_open[..., target].any())
    return {target: winners(joined, together[:, target], apart[:, target].repeat(len(blocks))) for target in met}


def thinned(group: Phrase, leads: Callable[[Sequence[Phrase]], Tensor]) -> Iterator[Phrase]:
    """Its best three words, and its best two. Each round drops those that are missed least."""
    while len(group) > 2:
        without = leads([(*group[:n], *group[n + 1 :]) for n in range(len(group))])
        kept = without.argsort(stable=True)[: 2 * len(group) // 3 if len(group) > 4 else len(group) - 1]
        if len(group := tuple(group[n] for n in kept.sort().values)) <= LONGEST:
            yield group
