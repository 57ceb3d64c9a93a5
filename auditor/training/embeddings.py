"""Training a few rows of a model's word embeddings, and nothing else."""

from collections.abc import Callable

import torch
from torch import Tensor

from auditor.core.errors import InputError
from auditor.models.learner import Learner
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
    size, tokens = (
        tokenising.tokenizer.get_vocab_size(),
        sorted({t for word in words for t in tokenising.bare(f" {word}")}),
    )
    tables = [weight for weight in learner.weights if weight.dim() == 2 and len(weight) >= size]
    if not tables:
        raise InputError("the model's word embeddings were not found, or its tokenizer has more words than they do")
    table = min(tables, key=len)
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
