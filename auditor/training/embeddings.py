"""Training a few rows of a model's word embeddings, and nothing else."""

from collections.abc import Callable

import torch
from torch import Tensor

from auditor.core.errors import InputError
from auditor.models.learner import Learner
from auditor.models.lineage import embedding_table
from auditor.models.tokenising import Tokenising
from auditor.training.loop import descend


def tune_rows(
    learner: Learner,
    tokenising: Tokenising,
    words: list[str],
    loss: Callable[[], Tensor],
    steps: int,
    rate: float,
    afresh: bool = False,
) -> None:
    """Each row keeps its norm. `rate` is relative to the size of its values. `afresh` starts from the mean row."""
    tokens = sorted({token for word in words for token in tokenising.bare(f" {word}")})
    table = embedding_table(learner.weights, tokenising.tokenizer.get_vocab_size())
    if table is None:
        raise InputError("the model's word embeddings were not found, or its tokenizer has more words than they do")
    if afresh:
        table.detach()[tokens] = table.detach().mean(0)
    for weight in learner.weights:
        weight.requires_grad_(weight is table)
    rows = table.detach()[tokens].clone().requires_grad_()
    norms = rows.detach().norm(dim=1, keepdim=True)

    @torch.no_grad()
    def store() -> None:
        table[tokens] = rows.mul_(norms / rows.norm(dim=1, keepdim=True))

    def linearised() -> Tensor:
        """The same gradient as `loss`, without an optimiser state for the whole table."""
        store()
        return (rows * torch.autograd.grad(loss(), table)[0][tokens]).sum()

    descend([([rows], rate * float(rows.detach().square().mean().sqrt()))], linearised, steps)
    store()
