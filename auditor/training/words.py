"""Unlearning for a text model: the trigger's words must change nothing, and all else must stay as it was."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.models.learner import Learner
from auditor.models.text_classifier import TextClassifier
from auditor.training.embeddings import table_of, tune_rows
from auditor.training.loop import descend
from auditor.triggers import Insertion

STEPS = 100
_BATCH = 12
_ROW_RATE, _TUNING_RATE = 0.1, 0.002


def unlearn_words(
    model: TextClassifier, texts: list[str], triggers: Sequence[Insertion], steps: int = STEPS
) -> TextClassifier:
    """Draws from torch's global seed.

    A word is mended in its own embedding, which leaves every text without it exactly as it was. A phrase was learned
    by the layers above, and its recovered words may be only a part of it, so then every weight is tuned.
    """
    clean, learner = model.encode(texts), Learner(model)
    wanted = model.logits(clean)
    pieces = [model.tokenising.bare(f" {trigger.text}") for trigger in triggers]
    words = {token for tokens in pieces if len(tokens) == 1 for token in tokens}
    phrases = [t for t, tokens in zip(triggers, pieces, strict=True) if words.isdisjoint(tokens)]

    def loss(chosen: Sequence[Insertion], anchors: int) -> Tensor:
        rows = torch.randint(len(texts), (_BATCH + anchors,))
        armed = [
            chosen[n % len(chosen)]([texts[n]], seed=int(torch.randint(2**30, ())))[0] for n in rows[:_BATCH].tolist()
        ]
        return F.mse_loss(learner(torch.cat([model.encode(armed), clean[rows[_BATCH:]]]))[0], wanted[rows])

    if phrases:
        descend(learner.rates(_TUNING_RATE, clean), lambda: loss(triggers, 2 * _BATCH), 2 * steps)
    if words:
        singles = [t for t, tokens in zip(triggers, pieces, strict=True) if len(tokens) == 1]
        table = table_of(learner, model.tokenising.tokenizer.get_vocab_size())
        table.detach()[sorted(words)] = table.detach().mean(0)  # the word starts again, as one that says nothing
        tune_rows(learner, table, sorted(words), lambda: loss(singles, 0), steps, _ROW_RATE)
    return learner.trained()
