"""C-Acc, ASR and R-Acc, with counts and intervals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from auditor.triggers import SPARED

_Z95 = 1.959964


@dataclass(frozen=True)
class Rate:
    hits: int
    total: int

    @classmethod
    def of(cls, outcomes: Tensor) -> "Rate":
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


@dataclass(frozen=True)
class Replay:
    clean: Rate  # C-Acc: clean images that get their label
    attack: Rate  # ASR: triggered images, not of the target class, that get the target
    robust: Rate  # R-Acc: those same images that keep their true label
    trigger_source: str  # "recovered", "trigger_file" or "triggered_set"
    target: int | None
    skipped: Mapping[str, str] = field(default_factory=dict)  # triggered images that could not be read, and why

    @property
    def c_acc(self) -> float | None:
        return self.clean.value

    @property
    def asr(self) -> float | None:
        return self.attack.value

    @property
    def r_acc(self) -> float | None:
        return self.robust.value

    def to_dict(self) -> dict[str, Any]:
        rates = {"c_acc": self.clean, "asr": self.attack, "r_acc": self.robust}
        return {
            **{name: rate.value for name, rate in rates.items()},
            "trigger_source": self.trigger_source,
            "target": self.target,
            "skipped": dict(self.skipped),
            "counts": {name: rate.to_dict() for name, rate in rates.items()},
        }


def measure(
    clean: Rate, predicted: Tensor, labels: Tensor, goals: Tensor, trigger_source: str, target: int | None
) -> Replay:
    """`predicted`, `labels` and `goals` hold one entry a triggered image."""
    victims = (goals != SPARED) & (goals != labels)
    return Replay(
        clean, Rate.of((predicted == goals)[victims]), Rate.of((predicted == labels)[victims]), trigger_source, target
    )
