"""Class-balanced ways to divide a sample set."""

import torch
from torch import Tensor


def interleaved(labels: Tensor, seed: int) -> Tensor:
    """A shuffled order that takes the classes in turn, so that every prefix is balanced."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    grouped = order[labels[order].argsort(stable=True)]
    turn = torch.arange(len(labels)) - torch.searchsorted(labels[grouped], labels[grouped])
    place = torch.empty_like(turn).index_put((grouped,), turn)
    return order[place[order].argsort(stable=True)]


def folds(labels: Tensor, count: int) -> Tensor:
    """A fold for each sample. Each class is dealt out in turn, starting where the last one stopped."""
    return torch.empty_like(labels).index_put(
        (labels.argsort(stable=True),), torch.arange(len(labels), device=labels.device) % count
    )


def halves(labels: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Positions to search on and positions to measure on."""
    order = interleaved(labels, seed)
    fold = folds(labels[order], 2)
    first, second = order[fold == 0], order[fold == 1]
    return first[interleaved(labels[first], seed)], second[interleaved(labels[second], seed)]
