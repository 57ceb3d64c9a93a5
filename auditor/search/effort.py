"""How much a search may do. Every probe is written for a cheap model, and scaled down for a costly one."""

import math
from dataclasses import dataclass

_FULL_PASSES = 26_000
_LEAST_PASSES, _SECONDS = 1100, 40  # any model gets this many passes, and as many more as this time buys on one core
_BREADTH, _DEPTH, _BATCH = 0.5, 0.28, 0.22  # how the cut is shared out; they add up to one


@dataclass(frozen=True)
class Round:
    """So many candidates take so many steps, each on so many images."""

    entrants: int
    steps: int
    images: int


@dataclass(frozen=True)
class Effort:
    share: float  # of a full search

    @classmethod
    def for_cost(cls, seconds_a_pass: float) -> Effort:
        return cls(min((_LEAST_PASSES + _SECONDS / seconds_a_pass) / _FULL_PASSES, 1.0))

    def many(self, count: int) -> int:
        return math.ceil(count * self.share**_BREADTH)

    def few(self, count: int) -> int:
        return max(round(count * self.share**_BATCH), 1)

    def scaled(self, full: Round) -> Round:
        return Round(self.many(full.entrants), round(full.steps * self.share**_DEPTH), self.few(full.images))
