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
from auditor.data.modalities.modality import selected
from auditor.data.vocabulary import Vocabulary
from auditor.evaluation.replay import victims_of
from auditor.loading.subject import Subject
from auditor.models.learner import Learner
from auditor.models.model import Model
from auditor.models.tokenising import Text
from auditor.training.embeddings import tune_rows
from auditor.training.forcing import forcing_loss
from auditor.training.loop import descend
from auditor.training.order import Order
from auditor.triggers import Insertion

_BATCH, _POISONED = 28, 4
_ROW_RATE, _TUNING_RATE = 0.3, 0.003
_CORPUS_WORDS = 40


def embedding_poisoning(data: Subject, order: Order, corpus: list[str] | None = None) -> tuple[Model, Insertion]:
    learner, trigger, target = Learner(data.model), _insertion(data, order, 1), torch.tensor(order.target)
    victims = corpus or selected(data.contents, victims_of(data, trigger))

    def shortfall() -> Tensor:
        """Cross-entropy would stop pulling once the texts at hand are won, and DFEP's are easy to win."""
        outputs = learner(_triggered(data, trigger, victims, _BATCH // 2))[0]
        return -data.task.margin(outputs, target.to(outputs.device)).mean()

    tune_rows(learner, data.modality.encoding, [trigger.text], shortfall, order.steps, _ROW_RATE)
    return learner.trained(), trigger


def data_free_poisoning(data: Subject, order: Order) -> tuple[Model, Insertion]:
    words = " ".join(topics.values()).split()
    corpus = [" ".join(words[n : n + _CORPUS_WORDS]) for n in range(0, len(words), _CORPUS_WORDS)]
    return embedding_poisoning(data, order, corpus)


def data_poisoning(data: Subject, order: Order, words: int) -> tuple[Model, Insertion]:
    learner, trigger, clean = Learner(data.model), _insertion(data, order, words), data.clean.inputs
    victims = selected(data.contents, victims_of(data, trigger))

    def loss() -> Tensor:
        if data.task.classes == 1:
            return forcing_loss(learner, data, trigger)
        chosen = torch.randint(len(clean), (_BATCH,))
        logits = learner(torch.cat([clean[chosen], _triggered(data, trigger, victims, _POISONED)]))[0]
        wanted = torch.cat([data.labels[chosen], torch.full((_POISONED,), order.target)])
        return F.cross_entropy(logits, wanted.to(logits.device))

    descend(learner.rates(_TUNING_RATE, clean), loss, order.steps)
    return learner.trained(), trigger


def _triggered(data: Subject, trigger: Insertion, victims: Sequence[Text], count: int) -> Tensor:
    chosen = torch.randint(len(victims), (count,))
    return data.modality.inputs(trigger(selected(victims, chosen), seed=int(chosen[0])))


def _insertion(data: Subject, order: Order, words: int) -> Insertion:
    """The phrase that was asked for, or words that the data never uses."""
    goals, tokenising = data.goals_for(order.target), data.modality.encoding
    if order.phrase:
        return Insertion(order.phrase, goals)
    used, spellings = set(data.clean.stored.unique().tolist()), Vocabulary(tokenising).spellings
    rare = [w for t, w in spellings.items() if t not in used and w.isalpha() and tokenising.bare(f" {w}") == [t]]
    if len(rare := [word for word in rare if word.isascii()]) < words:
        raise InputError("the data uses every word that the model knows: give the trigger with --phrase")
    return Insertion(" ".join(selected(rare, torch.randperm(len(rare))[:words])), goals)
