"""How far a model's weights are from those of a base, whatever the format of each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

_LOOK_AHEAD = 8  # exporters keep the order of layers, or nearly
_RELATED = 0.8  # tensors that share no history differ by almost their whole size
_HALF_PRECISION, _ONE_ROUNDING = 1e-3, 0.31  # as a share of the weights; and in integer steps, where 0.29 is expected


@dataclass(frozen=True)
class Match:
    name: str
    size: int
    change: float  # as a share of the tensor's size; 1 if the base has none like it
    is_copy: bool  # rounding explains the change


def matches(weights: Mapping[str, Tensor], base: Mapping[str, Tensor]) -> list[Match]:
    """Names do not outlast an export, so tensors are paired by shape, order and likeness."""
    unused, found = dict(base), []
    for name, tensor in ((name, tensor) for name, tensor in weights.items() if tensor.dim() > 1):
        alike = [key for key, other in unused.items() if sorted(other.shape) == sorted(tensor.shape)][:_LOOK_AHEAD]
        match = Match(name, tensor.numel(), 1.0, False)
        for key in alike:
            if (change := _change(tensor, unused[key]))[0] < _RELATED:
                match = Match(name, tensor.numel(), *change)
                del unused[key]
                break
        found.append(match)
    return found


def are_related(found: list[Match]) -> bool:
    return 2 * sum(match.size for match in found if match.change < _RELATED) > sum(match.size for match in found)


def are_exact(weights: Mapping[str, Tensor], base: Mapping[str, Tensor]) -> bool:
    """Whether the base holds every tensor. A kernel may have had a normalisation folded into it and its bias."""
    by_size, folded = dict[int, list[Tensor]](), set[int]()
    for other in base.values():
        by_size.setdefault(other.numel(), []).append(other)
    for tensor in sorted(weights.values(), key=lambda tensor: -tensor.dim()):
        alike = by_size.get(tensor.numel(), [])
        if any(_is_equal(tensor, other) for other in alike) or (tensor.dim() == 1 and len(tensor) in folded):
            continue
        if tensor.dim() < 3 or not any(_is_rescaled(tensor, other) for other in alike):
            return False
        folded.add(len(tensor))
    return bool(weights)


def _is_equal(ours: Tensor, theirs: Tensor) -> bool:
    return ours.dtype == theirs.dtype and (ours.equal(theirs) or (ours.dim() == 2 and ours.T.equal(theirs)))


def _is_rescaled(ours: Tensor, theirs: Tensor) -> bool:
    if ours.shape != theirs.shape or not (ours.is_floating_point() and theirs.is_floating_point()):
        return False
    ours, theirs = ours.flatten(1).double(), theirs.flatten(1).double()
    scales = (ours * theirs).sum(1, keepdim=True) / (theirs.square().sum(1, keepdim=True) + 1e-300)
    return torch.allclose(ours, scales * theirs, rtol=1e-5, atol=1e-30)


def embedding_table(weights: Iterable[Tensor], tokens: int) -> Tensor | None:
    """The shortest matrix with a row for each token."""
    return min((each for each in weights if each.dim() == 2 and len(each) >= tokens), key=len, default=None)


def moved_rows(weights: Mapping[str, Tensor], base: Mapping[str, Tensor], tokens: int) -> Tensor:
    """How far each token's embedding has moved. Zero, unless both models have a table of the same shape."""
    ours, theirs = (embedding_table(side.values(), tokens) for side in (weights, base))
    if ours is None or theirs is None or (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return torch.zeros(tokens)
    return (ours - theirs).float().norm(dim=1)[:tokens]


def _change(ours: Tensor, theirs: Tensor) -> tuple[float, bool]:
    """Folding a normalisation scales each filter, and quantising also shifts it. Neither is a change."""
    if ours.is_floating_point() and not theirs.is_floating_point():
        ours, theirs = theirs, ours
    pairs = [(ours, theirs)]
    if ours.dim() == 2:
        pairs += [(ours, theirs.T), (ours.T, theirs), (ours.T, theirs.T)]
    rests = [_unexplained(a.flatten(1).float(), b.flatten(1).float()) for a, b in pairs if a.shape == b.shape]
    share, steps = min(rests, default=(1.0, torch.inf))
    return share, share <= _HALF_PRECISION or (not ours.is_floating_point() and steps <= _ONE_ROUNDING)


def _unexplained(ours: Tensor, theirs: Tensor) -> tuple[float, float]:
    """What is left of `ours` once each row is regressed on that of `theirs`: as a share, and as an RMS."""
    if ours.shape[1] < 4:  # so short a row can be fitted to anything
        ours, theirs = ours.reshape(1, -1), theirs.reshape(1, -1)
    ours, theirs = (rows - rows.mean(1, keepdim=True) for rows in (ours, theirs))
    rest = ours - theirs * (ours * theirs).sum(1, keepdim=True) / (theirs.square().sum(1, keepdim=True) + 1e-30)
    return float(rest.norm() / (ours.norm() + 1e-30)), float(rest.square().mean().sqrt())
