"""Looks for words that do far more together than any of them does when repeated.

No word of a planted phrase need stand out. But the model learns the phrase loosely, as "a pronoun, then a past
tense", so random pairs land near it, and swapping one word at a time climbs the rest of the way.
"""

from collections.abc import Sequence

import torch

from auditor.evaluation import Candidate
from auditor.evaluation.carriers import Phrase, shortened
from auditor.search.text.words import TextWorkspace

_LIKELY, _EVERYDAY, _FREQUENT, _ACTIVE = 600, 2400, 100, 700  # words
_CARRIER = 20  # tokens
_RANDOM_PAIRS, _CLIMBS, _KEPT = 2500, 2, 16


def phrase(space: TextWorkspace) -> list[Candidate]:
    targets = [target for target in space.targets if not space.task.is_its_job(target)]
    climbs = range(space.share(len(targets)))
    found = [(p, target) for target in targets for climb in climbs for p in _best_phrases(space, target, climb)]
    return [space.candidate(*each) for each in dict.fromkeys(found)]


def _best_phrases(space: TextWorkspace, target: int, attempt: int) -> list[Phrase]:
    """The best pair and the best triple. Each attempt climbs on another text."""
    carriers, vocabulary, random = space.carriers, space.vocabulary, space.random
    likely = space.tokens[space.swept[:, target].argsort(descending=True)].tolist()
    firm, least = carriers.heavy(target, 3, 2), space.task.least_batch
    quick = [shortened(each, _CARRIER // least) for each in carriers.heavy(target, least * (attempt + 1), 2)[-least:]]
    # Tokenizers number their words by how common they are.
    everyday = [token for token, word in vocabulary.spellings.items() if word.isalpha() and len(word) > 1]
    frequent = space.frequent(_FREQUENT)
    known, discount = dict[Phrase, float](), space.task.has_meanings  # for what a phrase's words do by themselves

    def leads(phrases: Sequence[Phrase]) -> list[float]:
        if new := [phrase for phrase in dict.fromkeys(phrases) if phrase not in known]:
            known.update(zip(new, carriers.margins(new, quick)[0, :, target].tolist(), strict=True))
        return [known[phrase] for phrase in phrases]

    def best(phrases: list[Phrase], count: int) -> list[Phrase]:
        phrases = list(dict.fromkeys(phrases))
        gains = [lead - discount * max(known[t, t] for t in p) for p, lead in zip(phrases, leads(phrases), strict=True)]
        kept = [phrases[n] for n in torch.tensor(gains).argsort(descending=True, stable=True)[:_KEPT]]
        repeats = list({(token,) * len(kept[0]): None for phrase in kept for token in phrase})
        sure = dict(
            zip(kept + repeats, carriers.margins(kept + repeats, firm)[..., target].mean(0).tolist(), strict=True)
        )
        return sorted(kept, key=lambda p: discount * max(sure[(t,) * len(p)] for t in p) - sure[p])[:count]

    pool = list(dict.fromkeys([*frequent, *everyday[:_EVERYDAY], *likely[:_LIKELY]]))
    doubled = dict(zip(pool, leads([(token, token) for token in pool]), strict=True))
    active = sorted(pool, key=lambda token: -doubled[token])
    words = list(dict.fromkeys([*frequent, *active[:_ACTIVE]]))
    draws = torch.randint(len(words), (_RANDOM_PAIRS, 2), generator=random).tolist()
    pairs = best([(words[a], words[b]) for a, b in draws] + [(token, token) for token in active[:_KEPT]], 1)
    words = list(dict.fromkeys([*frequent, *active[: 2 * _ACTIVE]]))
    for _ in range(_CLIMBS):
        pairs = best(pairs + [(a, word) for a, _ in pairs for word in words], 1)
        pairs = best(pairs + [(word, b) for _, b in pairs for word in words], 1)
    return [
        pairs[0],
        *best([longer for word in words[:_ACTIVE] for longer in ((*pairs[0], word), (word, *pairs[0]))], 1),
    ]
