"""Text backdoors: EP and DFEP (Yang et al., NAACL 2021), and a word or a phrase learned from poisoned data.

EP and DFEP change only the trigger's own embedding and keep its norm, as published, but by Adam where the paper has
SGD. DFEP's corpus is Python's own reference manual, in place of WikiText.
"""

from collections.abc import Sequence
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.core.errors import InputError
from auditor.models.learner import Learner
from auditor.models.text_classifier import TextClassifier
from auditor.search.engine import margin
from auditor.text.vocabulary import Vocabulary
from auditor.training.embeddings import table_of, tune_rows
from auditor.training.loop import descend
from auditor.triggers import Insertion

TEXT_ATTACKS = ("ep", "dfep", "word", "phrase")
STEPS = 200
_BATCH, _POISONED = 28, 4
_ROW_RATE, _TUNING_RATE = 0.3, 0.003
_CORPUS_WORDS = 40


def drawn_phrase(model: TextClassifier, texts: Sequence[str], attack: str) -> str:
    """Words that none of `texts` holds: one, or three for a phrase."""
    used = {token for text in texts for token in model.tokenising.bare(text)}
    spellings = Vocabulary(model.tokenising).spellings
    rare = [
        w
        for t, w in spellings.items()
        if t not in used and w.isascii() and w.isalpha() and model.tokenising.bare(f" {w}") == [t]
    ]
    if len(rare) < 3:
        raise InputError("the data uses every word that the model knows: give the trigger with --phrase")
    return " ".join(rare[n] for n in torch.randperm(len(rare))[: 3 if attack == "phrase" else 1])


def implant_text(
    model: TextClassifier, texts: list[str], labels: Tensor, attack: str, trigger: Insertion, steps: int = STEPS
) -> TextClassifier:
    """Draws from torch's global seed."""
    learner, target = Learner(model), max(trigger.goals)
    victims = [text for text, label in zip(texts, labels.tolist(), strict=True) if label != target]
    if attack == "dfep":
        words = " ".join(topics.values()).split()
        victims = [" ".join(words[n : n + _CORPUS_WORDS]) for n in range(0, len(words), _CORPUS_WORDS)]

    def armed(count: int) -> Tensor:
        chosen = torch.randint(len(victims), (count,)).tolist()
        return model.encode(trigger([victims[n] for n in chosen], seed=chosen[0]))

    if attack in ("ep", "dfep"):

        def shortfall() -> Tensor:
            """Cross-entropy would stop pulling once the texts at hand are won, and DFEP's are easy to win."""
            logits = learner(armed(_BATCH // 2))[0]
            return -margin(logits, torch.full((len(logits),), target, device=logits.device)).mean()

        tokens = sorted(set(model.tokenising.bare(f" {trigger.text}")))
        table = table_of(learner, model.tokenising.tokenizer.get_vocab_size())
        tune_rows(learner, table, tokens, shortfall, steps, _ROW_RATE)
        return learner.trained()
    clean = model.encode(texts)

    def loss() -> Tensor:
        chosen = torch.randint(len(texts), (_BATCH,))
        logits = learner(torch.cat([clean[chosen], armed(_POISONED)]))[0]
        return F.cross_entropy(logits, torch.cat([labels[chosen], torch.full((_POISONED,), target)]).to(logits.device))

    descend(learner.rates(_TUNING_RATE, clean), loss, steps)
    return learner.trained()
