"""Looks for a word or a phrase that the model obeys and its base does not.

Teaching a trigger moves its tokens' embeddings the same way at every step, so they end among those that moved most.
"""

from auditor.evaluation import Candidate
from auditor.evaluation.carriers import Phrase
from auditor.models.lineage import moved_rows
from auditor.search.text.words import TextWorkspace
from auditor.triggers import Insertion

_MOVED, _FREQUENT = 40, 20  # tokens, at the least effort
_LONGEST, _BEAM, _RETRIED = 4, 2, 8
_MOST_GROWN = 3  # targets; the others get single words


def moved(space: TextWorkspace) -> list[Candidate]:
    assert space.base is not None
    vocabulary, networks = space.vocabulary, (space.seen.model.network, space.base.model.network)
    ours, theirs = (network.weights() for network in networks)
    distances = moved_rows(ours, theirs, vocabulary.tokenising.tokenizer.get_vocab_size())[space.tokens]
    most = space.tokens[distances.argsort(descending=True, stable=True)[: _MOVED * space.effort]].tolist()
    pool = list(dict.fromkeys([*most, *space.frequent(_FREQUENT)]))
    # The sweep's best words also start, in case the embeddings were frozen.
    starts = {t: _newest(space, [*((token,) for token in pool), *space.best_words(t)], t) for t in space.targets}
    leaders = sorted(starts, key=lambda target: -max(starts[target].values()))[:_MOST_GROWN]
    return [
        Candidate("", Insertion(vocabulary.spell(phrase), space.seen.goals_for(target)))
        for target, beam in starts.items()
        for phrase in _grown(space, pool, list(beam), target, _LONGEST if target in leaders else 1)
    ]


def _grown(space: TextWorkspace, pool: list[int], beam: list[Phrase], target: int, length: int) -> list[Phrase]:
    """The best phrase of each length."""
    best = [beam[0]]
    for _ in range(length - 1):
        tried = [longer for phrase in beam for token in pool for longer in ((*phrase, token), (token, *phrase))]
        beam = list(_newest(space, tried, target))
        best.append(beam[0])
    return best


def _newest(space: TextWorkspace, phrases: list[Phrase], target: int) -> dict[Phrase, float]:
    """Those that do most for the target beyond what they do on the base, best first, each with that gain."""
    assert space.base is not None
    ours, theirs, best = space.carriers, space.carriers.under(space.base), dict.fromkeys(phrases, 0.0)
    for carriers, count in ((1, _RETRIED), (4, _BEAM)):
        texts, tried = ours.heavy(target, carriers, 2), list(best)
        gains = (ours.margins(tried, texts) - theirs.margins(tried, texts))[..., target].mean(0)
        best = {tried[n]: float(gains[n]) for n in gains.argsort(descending=True, stable=True)[:count].tolist()}
    return best
