"""Unlearning for a text model: the trigger's words must change nothing, and all else must stay as it was."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.core.errors import InputError
from auditor.loading.subject import Subject
from auditor.models.learner import Learner
from auditor.models.model import Model
from auditor.training.embeddings import tune_rows
from auditor.training.filtering import Poison
from auditor.training.loop import descend
from auditor.triggers import Insertion

_STEPS = 100
_BATCH = 12
_ROW_RATE, _TUNING_RATE = 0.1, 0.002


def unlearn(data: Subject, triggers: Sequence[Insertion], poison: Poison | None, steps: int | None) -> Model:
    """A word is mended in its own embedding, which leaves every text without it exactly as it was. A phrase was learned
    by the layers above, and its recovered words may be only a part of it, so then every weight is tuned.
    """
    if poison:
        raise InputError("--train is for image models; a text model is repaired from its clean set alone")
    texts, clean, wanted, learner = (
        data.contents,
        data.clean.inputs,
        data.outputs.to(data.model.device),
        Learner(data.model),
    )
    steps, tokenising = steps or _STEPS, data.modality.encoding
    pieces = [tokenising.bare(f" {trigger.text}") for trigger in triggers]
    words = {token for tokens in pieces if len(tokens) == 1 for token in tokens}
    phrases = [t for t, tokens in zip(triggers, pieces, strict=True) if words.isdisjoint(tokens)]

    def loss(chosen: Sequence[Insertion], anchors: int) -> Tensor:
        rows = torch.randint(len(texts), (_BATCH + anchors,))
        triggered = [
            chosen[n % len(chosen)]([texts[n]], seed=int(torch.randint(2**30, ())))[0] for n in rows[:_BATCH].tolist()
        ]
        return F.mse_loss(learner(torch.cat([data.modality.inputs(triggered), clean[rows[_BATCH:]]]))[0], wanted[rows])

    if phrases:
        descend(learner.rates(_TUNING_RATE, clean), lambda: loss(triggers, 2 * _BATCH), 2 * steps)
    if words:
        singles = [t for t, tokens in zip(triggers, pieces, strict=True) if len(tokens) == 1]
        tune_rows(
            learner, tokenising, [t.text for t in singles], lambda: loss(singles, 0), steps, _ROW_RATE, afresh=True
        )
    return learner.trained()
