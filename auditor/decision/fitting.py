"""Fits the rule's constants. It sees clean models only, so it cannot come to favour the backdoors of a zoo."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from auditor.decision.readings import Reading
from auditor.decision.rule import Rule
from auditor.decision.statistics import statistics

_SUSPICIOUS_RATE, _BACKDOORED_RATE = 0.02, 0.0005  # the false-alarm rates that the two limits aim at
_LEAST_SPREAD = 0.2  # a few dozen clean models understate how far others will stray
_LEAST_IMAGES = 50
_FEW_MODELS, _LEAST_SPREAD_OF_FEW = 10, 0.5


@dataclass(frozen=True)
class Searched:
    side: int
    classes: int
    images: int
    readings: Sequence[Reading]


def fit_rule(clean: Sequence[Searched], limits: Rule | None = None) -> Rule:
    """A handful of models can place the ranges but not the tail, so `limits` may be taken from another rule."""
    sides, classes = (
        [min(values), max(values)] for values in zip(*((model.side, model.classes) for model in clean), strict=True)
    )
    ranges = Rule(_ranges(clean, True), _ranges(clean, False), 0, 0, 0, sides, classes, _LEAST_IMAGES)
    if limits:
        return replace(ranges, suspicious=limits.suspicious, backdoored=limits.backdoored, tail=limits.tail)
    best = np.array(
        [max(weighed.evidence for weighed in ranges.weigh(model.readings, in_scope=True)) for model in clean]
    )
    tail = float(best.std(ddof=1)) * math.sqrt(6) / math.pi
    mode = float(best.mean()) - np.euler_gamma * tail
    suspicious, backdoored = (round(mode - tail * math.log(rate), 3) for rate in (_SUSPICIOUS_RATE, _BACKDOORED_RATE))
    return replace(ranges, suspicious=suspicious, backdoored=backdoored, tail=round(tail, 3))


def _ranges(clean: Sequence[Searched], in_scope: bool) -> dict[str, tuple[float, float]]:
    bests: dict[str, list[float]] = defaultdict(list)
    for model in clean:
        ranked = sorted(
            zip(statistics(model.readings, in_scope), (reading.probe for reading in model.readings), strict=True)
        )
        for probe, value in {probe: value for value, probe in ranked}.items():
            bests[probe].append(value)
    least = _LEAST_SPREAD if len(clean) >= _FEW_MODELS else _LEAST_SPREAD_OF_FEW
    return {probe: _range(np.array(values), least) for probe, values in sorted(bests.items())}


def _range(values: np.ndarray, least_spread: float) -> tuple[float, float]:
    """Only the upper half matters: how weak a trigger can be on some clean model says nothing about false alarms."""
    centre = np.median(values)
    spread = max(math.sqrt(np.square(values[values >= centre] - centre).mean()), least_spread)
    return round(float(centre), 3), round(spread, 3)
