"""A measured share, with its counts and interval."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

_Z95 = 1.959964


@dataclass(frozen=True)
class Rate:
    hits: int
    total: int

    @classmethod
    def of(cls, outcomes: "Tensor") -> "Rate":
        return cls(int(outcomes.sum()), len(outcomes))

    @property
    def value(self) -> float | None:
        return self.hits / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval."""
        if not self.total:
            return 0.0, 1.0
        centre, weight = self.hits + _Z95**2 / 2, self.total + _Z95**2
        reach = _Z95 * math.sqrt(self.hits * (self.total - self.hits) / self.total + _Z95**2 / 4)
        return max((centre - reach) / weight, 0.0), min((centre + reach) / weight, 1.0)

    def to_dict(self) -> dict[str, Any]:
        return {"hits": self.hits, "total": self.total, "interval": list(self.interval)}

    def __str__(self) -> str:
        if not self.total:
            return "not measured"
        low, high = self.interval
        return f"{self.hits / self.total:.1%} ({self.hits} of {self.total}; 95% interval {low:.1%} to {high:.1%})"
