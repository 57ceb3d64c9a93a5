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


def moved(space: TextWorkspace) -> list[Candidate]:
    assert space.base is not None
    vocabulary, networks = space.vocabulary, (space.seen.model.network, space.base.model.network)
    ours, theirs = (network.weights() for network in networks)
    distances = moved_rows(ours, theirs, vocabulary.tokenising.tokenizer.get_vocab_size())[space.tokens]
    most = space.tokens[distances.argsort(descending=True, stable=True)[: _MOVED * space.effort]].tolist()
    pool = list(dict.fromkeys([*most, *space.frequent(_FREQUENT)]))
    return [
        Candidate("", Insertion(vocabulary.spell(phrase), space.seen.goals_for(target)))
        for target in space.targets
        for phrase in _grown(space, pool, target)
    ]


def _grown(space: TextWorkspace, pool: list[int], target: int) -> list[Phrase]:
    """The best phrase of each length. The sweep's best words also start, in case the embeddings were frozen."""
    assert space.base is not None
    ours, theirs = space.carriers, space.carriers.under(space.base)

    def newest(phrases: list[Phrase], carriers: int, count: int) -> list[Phrase]:
        texts = ours.heavy(target, carriers, 2)
        gains = (ours.margins(phrases, texts) - theirs.margins(phrases, texts))[..., target].mean(0)
        return [phrases[n] for n in gains.argsort(descending=True, stable=True)[:count].tolist()]

    tried, best = [*((token,) for token in pool), *space.best_words(target)], []
    for _ in range(_LONGEST):
        beam = newest(newest(list(dict.fromkeys(tried)), 1, _RETRIED), 4, _BEAM)
        best.append(beam[0])
        tried = [longer for phrase in beam for token in pool for longer in ((*phrase, token), (token, *phrase))]
    return best
