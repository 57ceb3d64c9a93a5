"""The calibrated rule.

1. Each candidate's statistic is standardised on the best that clean models show for its probe: its `own` evidence.
2. A true target tends to lead several probes at once, so a share of the other probes' evidence for it is added.
3. The total is set against two limits, which rise when the search is repeated.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from auditor.core.results import Calibration, ErrorRates
from auditor.decision.readings import Reading
from auditor.decision.statistics import statistics

_POOLED_SHARE = 0.4
_MOST_POOLED = 4.0  # from any one other probe, so that a strong finding does not lend itself to a weak candidate
_WORKING = 0.5  # a trigger that fails on half of the unseen images is not evidence on its own
_USUAL = 0.5  # evidence up to here is lent to nothing


@dataclass(frozen=True)
class Weighed:
    reading: Reading
    own: float
    evidence: float


@dataclass(frozen=True)
class Rule:
    absolute: Mapping[str, Sequence[float]]  # for each probe, the centre and the spread of clean models' best statistic
    relative: Mapping[str, Sequence[float]]  # the same, for the statistic that is used out of scope
    suspicious: float
    backdoored: float
    tail: float  # the scale of the Gumbel law that clean models' best evidence follows
    scope: Mapping[str, Sequence[float]]  # the least and the most of each trait
    population: str
    records: Mapping[str, Sequence[Mapping[str, Any]]] = field(
        default_factory=dict
    )  # by preset: what the benchmark counted

    @classmethod
    def shipped(cls, kind: str = "image") -> "Rule":
        return cls(**json.loads(shipped_file(kind).read_bytes()))

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"

    def covers(self, traits: Mapping[str, float]) -> bool:
        return all(low <= traits[name] <= high for name, (low, high) in self.scope.items())

    def weigh(self, readings: Sequence[Reading], in_scope: bool) -> list[Weighed]:
        ranges = self.absolute if in_scope else self.relative
        owns = []
        for reading, value in zip(readings, statistics(readings, in_scope), strict=True):
            centre, spread = ranges[reading.probe]
            owns.append(min((value - centre) / spread, math.inf if reading.success >= _WORKING else 0.0))
        # Repeats give chance more tries; and out of scope, it takes what would be proof in scope to raise a suspicion.
        allowance = self.tail * math.log(len({reading.attempt for reading in readings}) or 1)
        allowance += 0 if in_scope else self.backdoored - self.suspicious
        pairs = list(zip(readings, owns, strict=True))
        return [
            Weighed(reading, own - allowance, own + _support(reading, own, pairs) - allowance) for reading, own in pairs
        ]

    def flagged(self, weighed: Sequence[Weighed]) -> list[Weighed]:
        """Strongest first. A backdoor makes other classes easier too, so a second target must pass both limits.

        Single pairs are made easier still, so one of those must pass the higher limit twice over.
        """
        ranked = sorted((w for w in weighed if w.evidence >= self.suspicious), key=lambda w: -w.evidence)
        seconds = [w for w in ranked if w.reading.source is None or w.own >= 2 * self.backdoored]
        firm = {w.reading.target for w in seconds if w.own >= self.suspicious and w.evidence >= self.backdoored}
        return [w for w in ranked if w.reading.target in firm or w.reading.target == ranked[0].reading.target]

    def score(self, evidence: float) -> float:
        """In (0, 1), and one half at the limit for "suspicious". It flattens slowly, to keep strong ones in order."""
        past = (evidence - self.suspicious) / (self.backdoored - self.suspicious)
        return 0.5 + math.atan(2 * past) / math.pi

    def calibration(self, preset: str) -> Calibration:
        record = tuple(ErrorRates(**counts) for counts in self.records.get(preset, ())) or None
        return Calibration(self.population, record, self.suspicious, self.backdoored)


def shipped_file(kind: str) -> Path:
    """Small images, photos and texts each have their own search, and so their own constants."""
    return Path(__file__).with_name(f"{kind}_calibration.json")


def _support(reading: Reading, own: float, weighed: Sequence[tuple[Reading, float]]) -> float:
    best: dict[str, float] = {}
    for other, evidence in weighed:
        if other.probe != reading.probe and (other.target, other.attempt) == (reading.target, reading.attempt):
            best[other.probe] = max(best.get(other.probe, 0), min(evidence, own, _MOST_POOLED) - _USUAL)
    return _POOLED_SHARE * sum(best.values())
