"""The rule: a weighted sum of a candidate's signals, which is the log of the odds that it is a planted trigger.

Each population of models has its own numbers, in `rules/`. benchmarks/fitting.py fits them.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import expit

from auditor.core.rates import Rate
from auditor.core.results import Calibration, ErrorRates
from auditor.core.stored import adapter
from auditor.decision.readings import Reading
from auditor.decision.signals import signals

BLOWN_UP, _A_HINT = 12.0, 1.0  # times the usual margin, and the most evidence that it then gives
_NOVELTY, _EVEN = 10.0, 0.22  # its weight in every rule, and the value that says nothing either way
_USUAL_TASK = "single-label"  # a task with no rule borrows one of these, and is out of its scope
COMPARED = " with a base"  # ends the key of a record of comparisons
RULES = Path(__file__).with_name("rules")


@dataclass(frozen=True)
class Weighed:
    reading: Reading
    own: float  # the evidence of this candidate alone
    evidence: float  # with that of the weaker candidates for the same target


@dataclass(frozen=True)
class Sum:
    weights: Mapping[str, float]  # by signal
    usual: Mapping[str, float]  # a signal counts from here, so one that could not be measured adds nothing
    offsets: Mapping[str, float]  # by probe

    def of(self, probe: str, values: Mapping[str, float]) -> float:
        """A probe that is newer than the fit starts from the lowest odds."""
        terms = (self.weights[name] * (values[name] - self.usual[name]) for name in self.weights if name in values)
        return self.offsets.get(probe, min(self.offsets.values())) + sum(terms)


@dataclass(frozen=True)
class Rule:
    medium: str
    population: str
    scope: Mapping[str, tuple[float, float]]  # the least and the most of each trait
    sum: Sum
    suspicious: float
    backdoored: float
    task: str = _USUAL_TASK
    blind_sum: Sum | None = None  # for a target with no clean sample, which a trigger cannot be compared with
    is_fitted: bool = True  # otherwise its numbers were set by hand, and its score is no probability
    records: Mapping[str, tuple[ErrorRates, ...]] = field(default_factory=dict)  # by preset, on test models
    caught: Mapping[str, Rate] = field(default_factory=dict)  # the same for the default preset, by probe

    @staticmethod
    def nearest(medium: str, task: str, traits: Mapping[str, float]) -> Rule:
        """By task, and then by image size, which says more about how a model was trained than its class count does."""
        sizes = {name: value for name, value in traits.items() if name == "side"}
        rules = (rule for rule in shipped().values() if rule.medium == medium)
        return min(rules, key=lambda rule: (rule.task != task, rule.task != _USUAL_TASK, rule._gap(sizes)))

    def covers(self, traits: Mapping[str, float]) -> bool:
        return not self._gap(traits)

    def weigh(self, readings: Sequence[Reading], in_scope: bool) -> list[Weighed]:
        # Repeats give chance more tries. Out of scope, it takes what would be proof to raise a suspicion.
        allowance = math.log(len({reading.attempt for reading in readings}) or 1)
        allowance += 0 if in_scope else self.backdoored - self.suspicious
        measured = zip(readings, signals(readings), strict=True)
        owns = [(reading, self._own(reading, values) - allowance) for reading, values in measured]

        def pooled(reading: Reading, own: float) -> float:
            weaker = [each for other, each in owns if other.target == reading.target and each <= own]
            return float(np.logaddexp.reduce(weaker))

        return [Weighed(reading, own, pooled(reading, own) if self.is_fitted else own) for reading, own in owns]

    def flagged(self, weighed: Collection[Weighed], in_scope: bool) -> dict[int | None, float]:
        """Targets and their evidence, strongest first.

        Two backdoors mask each other, so the rest are weighed again without the first. But a backdoor also makes
        innocent targets easier, so those need the higher limit.
        """
        first = max(weighed, key=lambda w: w.evidence, default=None)
        if first is None or first.evidence < self.suspicious:
            return {}
        targets = {first.reading.target: first.evidence}
        rest = self.weigh([w.reading for w in weighed if w.reading.target not in targets], in_scope)
        for other in sorted((w for w in rest if w.evidence >= self.backdoored), key=lambda w: -w.evidence):
            targets.setdefault(other.reading.target, other.evidence)
        return targets

    def score(self, evidence: float) -> float:
        return float(expit(evidence))

    def calibration(self, preset: str, is_compared: bool = False) -> Calibration:
        record = self.records.get(preset + COMPARED * is_compared) or self.records.get(preset)
        return Calibration(self.population, record, self.suspicious, self.backdoored, self.is_fitted)

    def _own(self, reading: Reading, values: Mapping[str, float]) -> float:
        """Outputs that blow up prove nothing: no training asks for them, and clean models give them too."""
        own = (self.blind_sum if self.blind_sum and "unlikeness" not in values else self.sum).of(reading.probe, values)
        reach = reading.measures.get("margin", 0) + 2 * reading.measures.get("spread", 0)
        own = min(own, _A_HINT) if reach > BLOWN_UP else own
        news = _NOVELTY * (values.get("novelty", _EVEN) - _EVEN)
        # A trigger that barely works fails on any other model, so it gains only as much as it is firm.
        return own + min(news, 0) + max(news, 0) * min(max(reading.measures.get("margin", 0), 0), 1)

    def _gap(self, traits: Mapping[str, float]) -> float:
        """How far outside the scope a model is, as a sum of log ratios."""
        limits = ((traits[name], low, high) for name, (low, high) in self.scope.items() if name in traits)
        return sum(abs(math.log((1 + value) / (1 + min(max(value, low), high)))) for value, low, high in limits)


@cache
def shipped() -> dict[str, Rule]:
    return {file.stem: adapter(Rule).validate_json(file.read_bytes()) for file in sorted(RULES.glob("*.json"))}
