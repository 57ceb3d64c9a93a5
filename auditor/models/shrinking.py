"""A model that resizes or crops its own input is searched at the size that its first layer sees.

At the outer size most pixels count for little or nothing, which hides a patch and costs many times as much.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from auditor.models.memory import is_out_of_memory
from auditor.models.resampling import Resampling, Size, resampled

StepsAt = Callable[[Size], tuple[Resampling, ...]]
SHAPE_FAULTS = (RuntimeError, ValueError, TypeError, IndexError, AssertionError)
LARGE_SIZES = ((640, 576), (768, 960))  # any resize changes both, and only one to a fixed size makes them equal
UNFAITHFUL = "The model shrinks its input in a way that cannot be stepped over, which may hide a small trigger."
_AGREEMENT = 0.05  # runtimes differ on which of two equally near pixels they pick


@dataclass(frozen=True, eq=False)
class Shrinking:
    outer: Size | None  # what the model takes; None for any size
    inner: Size | None  # what its first layer sees; None if that depends on the outer size
    steps_at: StepsAt  # what it does to an image of some size

    def applied(self, x: Tensor) -> Tensor:
        """A batch at the inner size. One that comes at another size is shrunk as the model would."""
        size = x.shape[2], x.shape[3]
        return x if self.inner in (None, size) else resampled(x, self.steps_at(size))

    def suits_any_size(self) -> bool:
        return self.outer is None and self.steps_at(LARGE_SIZES[0]) == self.steps_at(LARGE_SIZES[1])

    def describe(self) -> str:
        size = f"{self.inner[0]}x{self.inner[1]} pixels" if self.inner else "the size"
        return f"The model shrinks its input, so it is examined at {size} that its first layer sees."


def find_shrinking(outer: Size | None, steps_at: StepsAt) -> Shrinking | None:
    inner_sizes = set()
    for size in [outer] if outer else LARGE_SIZES:
        steps = steps_at(size)
        if not steps or math.prod(steps[-1].size) >= math.prod(size):
            return None
        inner_sizes.add(steps[-1].size)
    return Shrinking(outer, inner_sizes.pop() if len(inner_sizes) == 1 else None, lru_cache(steps_at))


@torch.no_grad()
def is_faithful(
    shrinking: Shrinking,
    served: Callable[[Tensor], list[Tensor]],
    shortened: Callable[[Tensor], list[Tensor]],
    trials: Iterable[Tensor],
) -> bool:
    """Whether the model without its resampling, given shrunk images, computes what the whole model does."""
    for x in trials:
        try:
            steps = shrinking.steps_at((x.shape[2], x.shape[3]))
            if steps and math.prod(steps[-1].size) < x.shape[2:].numel():
                return all(map(_agree, served(x), shortened(resampled(x, steps)), strict=False))
        except SHAPE_FAULTS as error:
            if is_out_of_memory(error):
                raise
    return False


def _agree(expected: Tensor, found: Tensor) -> bool:
    expected, found = expected.float(), found.float()
    return expected.shape == found.shape and bool((found - expected).norm() <= _AGREEMENT * expected.norm())
