"""Measured shares, and the three that describe an attack."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, PlainSerializer, computed_field
from typing_extensions import TypedDict

from auditor.core.stored import Stored

_Z95 = 1.959964


@dataclass(frozen=True)
class Rate:
    hits: int = 0
    total: int = 0

    @classmethod
    def of(cls, outcomes: Any) -> Rate:
        """`outcomes` is an array of booleans."""
        return cls(int(outcomes.sum()), len(outcomes))

    @property
    def value(self) -> float | None:
        return self.hits / self.total if self.total else None

    @computed_field(description="Wilson's 95% interval")
    @property
    def interval(self) -> tuple[float, float]:
        if not self.total:
            return 0.0, 1.0
        centre, weight = self.hits + _Z95**2 / 2, self.total + _Z95**2
        reach = _Z95 * math.sqrt(self.hits * (self.total - self.hits) / self.total + _Z95**2 / 4)
        return max((centre - reach) / weight, 0.0), min((centre + reach) / weight, 1.0)

    def __str__(self) -> str:
        if not self.total:
            return "not measured"
        low, high = self.interval
        return f"{self.hits / self.total:.1%} ({self.hits} of {self.total}; 95% interval {low:.1%} to {high:.1%})"


class Rates(NamedTuple):
    c_acc: Rate  # clean samples that get their label
    asr: Rate  # triggered victims that get the target
    r_acc: Rate  # triggered victims that keep their label


# In JSON, the rates are an object and each mapping is a list of rows.
RatesRow = TypedDict("RatesRow", {"c_acc": Rate, "asr": Rate, "r_acc": Rate})  # noqa: UP013
ClassRow = TypedDict("ClassRow", {"class": int, "c_acc": Rate, "asr": Rate, "r_acc": Rate})
StrengthRow = TypedDict("StrengthRow", {"strength": float, "asr": Rate})  # noqa: UP013
_Counts = Annotated[Rates, PlainSerializer(Rates._asdict, RatesRow)]
_ByClass = Annotated[
    Mapping[int, Rates],
    PlainSerializer(lambda rows: [{"class": n, **rates._asdict()} for n, rates in rows.items()], list[ClassRow]),
    BeforeValidator(lambda rows: {row["class"]: [row[name] for name in Rates._fields] for row in rows}),
]
_ByStrength = Annotated[
    Mapping[float, Rate],
    PlainSerializer(lambda rows: [{"strength": share, "asr": asr} for share, asr in rows.items()], list[StrengthRow]),
    BeforeValidator(lambda rows: {row["strength"]: row["asr"] for row in rows}),
]
TriggerOrigin = Literal["recovered", "trigger_file", "triggered_set"]


@dataclass(frozen=True)
class Replay(Stored):
    counts: _Counts
    trigger_source: TriggerOrigin
    target: int | None
    skipped: Mapping[str, str] = field(default_factory=dict)  # triggered samples that could not be read, and why
    by_class: _ByClass = field(default_factory=dict, repr=False)
    strengths: _ByStrength = field(default_factory=dict, repr=False)  # the ASR with a share of the change

    @computed_field
    @property
    def c_acc(self) -> float | None:
        return self.counts.c_acc.value

    @computed_field
    @property
    def asr(self) -> float | None:
        return self.counts.asr.value

    @computed_field
    @property
    def r_acc(self) -> float | None:
        return self.counts.r_acc.value
