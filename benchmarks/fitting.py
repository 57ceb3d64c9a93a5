"""Fits the image rules to searched models with known answers.

A model is either clean, or one of its candidates is the backdoor. The odds of each candidate against "clean" are the
exponent of its evidence, and the fit makes the true answers likeliest. No weight may be negative. The populations are
fitted together, so that a kind of trigger that one of them lacks takes its numbers from the other.
Taggers are too few for a fit of their own. Their rule keeps numbers that were once fitted to photo classifiers,
and only the signals that taggers alone have are fitted to them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from operator import not_

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from auditor.decision.rule import Rule, Sum
from auditor.tasks import SingleLabel
from benchmarks.cases import Case

Values = NDArray[np.float64]
Populations = Mapping[str, Sequence[Case]]
_RIDGE, _OFFSET_RIDGE, _KINSHIP = 0.6, 0.4, 0.8  # pull weights to zero, probes together, and populations together
_UNFOUND = 0.06  # the odds of a backdoor that no candidate shows, so that a failed search does not bend the rule
_PARTLY_FITTED = {"tagger": ["overshoot", "tidiness"]}
_NEED_THE_TARGET = "resemblance", "approach", "prior"  # measures that take clean images of it
_FOLDS, _PROOF = 8, 1.5  # proof takes at least this much more evidence than a suspicion
# For a suspicion. None is lower, since a fold is more like the rest of the fit than a user's model will be.
_LIMITS = 1.0, 1.5, 2.0
_FALSE_ALARM = 2  # how many misses one is worth


class _Table:
    """One population's candidates as rows. A signal counts from what its probe shows on clean models."""

    def __init__(self, cases: Sequence[Case], names: list[str], probes: list[str]) -> None:
        rows = [(n, case, reading) for n, case in enumerate(cases) for reading in case.readings]
        self.model, self.is_backdoored = np.array([n for n, *_ in rows]), np.array([bool(c.attack) for c in cases])
        self.is_right = np.array([case.is_the_backdoor(reading) for _, case, reading in rows])
        self.probe = np.array([probes.index(reading.probe) for *_, reading in rows])
        measured = (values for case in cases for values in case.signals)
        self.raw = np.ma.masked_invalid([[values.get(name, np.nan) for name in names] for values in measured])
        self.is_clean = ~self.is_backdoored[self.model]
        self.centres = np.ma.stack(
            [np.ma.median(self.raw[self.is_clean & (self.probe == n)], 0) for n in range(len(probes))]
        )
        self.values = (self.raw - self.centres[self.probe]).filled(0)
        self.design = np.hstack([self.values, np.eye(len(probes))[self.probe], np.ones((len(rows), 1))])
        # Half of the weight goes to each answer, so that the score is a probability where half are backdoored.
        share = self.is_backdoored.mean()
        self._weight = 0.5 / np.where(self.is_backdoored, share, 1 - share)

    def loss(self, numbers: Values) -> tuple[float, Values]:
        odds = np.exp((self.design @ numbers).clip(-40, 40))
        total = 1 + np.bincount(self.model, odds)
        true = np.where(self.is_backdoored, _UNFOUND + np.bincount(self.model, odds * self.is_right), 1)
        slopes = self._weight[self.model] * odds * (1 / total[self.model] - self.is_right / true[self.model])
        return float(self._weight @ np.log(total / true)), self.design.T @ slopes

    def sum(self, numbers: Values, names: list[str], probes: list[str]) -> Sum:
        weights, usual = numbers[: len(names)], np.ma.median(self.raw, 0)
        offsets = numbers[len(names) : -1] + numbers[-1] + (usual - self.centres).filled(0) @ weights
        return Sum(
            _named(names, np.ma.array(weights, mask=np.ma.getmaskarray(usual))),
            _named(names, usual),
            _named(probes, offsets),
        )


def fit_rules(populations: Populations, rules: Mapping[str, Rule]) -> dict[str, Rule]:
    """`rules` with new sums and limits. The blind sum is lowered until it raises no more false alarms."""
    own = {name: cases for name, cases in populations.items() if name not in _PARTLY_FITTED}
    blinded = {name: list(map(_blinded, cases)) for name, cases in own.items()}
    sighted, blind, fitted = _validated(own, rules), _validated(blinded, rules), {}
    for name, rule in sighted.items():
        excess = max(blind[name].suspicious - rule.suspicious, 0)
        offsets = {probe: round(offset - excess, 3) for probe, offset in blind[name].sum.offsets.items()}
        has_classes = rule.task == SingleLabel.name  # an encoder's one target never has a clean image
        fitted[name] = replace(rule, blind_sum=replace(blind[name].sum, offsets=offsets) if has_classes else None)
    return fitted | {name: _partly(populations[name], rules[name], free) for name, free in _PARTLY_FITTED.items()}


def _partly(cases: Sequence[Case], rule: Rule, names: list[str]) -> Rule:
    """`rule` with new weights for these signals, and the rest as it stands."""

    def unweighted(old: Sum) -> Sum:
        return replace(old, weights={**old.weights, **dict.fromkeys(names, 0.0)})

    without = replace(rule, sum=unweighted(rule.sum), blind_sum=rule.blind_sum and unweighted(rule.blind_sum))
    table = _Table(cases, names, sorted({reading.probe for case in cases for reading in case.readings}))
    usual = np.ma.median(table.raw[table.is_clean], 0)
    rest = [weight.own for case in cases for weight in without.weigh(case.readings, in_scope=True)]
    table.design = np.column_stack([(table.raw - usual).filled(0), rest])
    ridge = _RIDGE * table.raw.var(0).filled(0)
    best = minimize(
        lambda weights: table.loss(np.r_[weights, 1])[0] + ridge @ weights**2 / 2,
        np.zeros(len(names)),
        bounds=[(0, None)] * len(names),
    ).x

    def extended(old: Sum) -> Sum:
        return Sum({**old.weights, **_named(names, best)}, {**old.usual, **_named(names, usual)}, old.offsets)

    return replace(rule, sum=extended(rule.sum), blind_sum=rule.blind_sum and extended(rule.blind_sum))


def _named(keys: list[str], values: Values) -> dict[str, float]:
    return {key: round(value, 3) for key, value in zip(keys, values.tolist(), strict=True) if value is not None}


def _blinded(case: Case) -> Case:
    """As if the clean set had lacked every target."""
    measures = ({k: v for k, v in r.measures.items() if k not in _NEED_THE_TARGET} for r in case.readings)
    return replace(case, readings=tuple(replace(r, measures=m) for r, m in zip(case.readings, measures, strict=True)))


def _by_cleanse_alone(cases: Sequence[Case]) -> list[Case]:
    """The BadNets classifiers again, as `--checks neural_cleanse` sees them.

    Another probe finds these too, and the fit could otherwise give it all the credit.
    """
    patched = (case for case in cases if case.attack == "badnets" and case.traits["classes"] > 1)
    return [replace(case, readings=tuple(r for r in case.readings if r.probe == "patch")) for case in patched]


def _validated(populations: Populations, rules: Mapping[str, Rule]) -> dict[str, Rule]:
    """The limits are set on models that each fit left out."""
    held_out = {name: list[tuple[Case, float]]() for name in populations}
    for fold in range(_FOLDS):
        # Seeds alternate between clean and backdoored, so a fold takes them in twos.
        is_out = {name: [n // 2 % _FOLDS == fold for n in range(len(cases))] for name, cases in populations.items()}
        rest = {name: list(compress(cases, map(not_, is_out[name]))) for name, cases in populations.items()}
        for name, rule in _weighted(rest, rules).items():
            held_out[name] += ((case, strongest(rule, case)) for case in compress(populations[name], is_out[name]))
    suspicious = _least_costly([row for rows in held_out.values() for row in rows])
    return {name: _limited(rule, suspicious, held_out[name]) for name, rule in _weighted(populations, rules).items()}


def strongest(rule: Rule, case: Case) -> float:
    return max(w.evidence for w in rule.weigh(case.readings, in_scope=True))


def _least_costly(held_out: list[tuple[Case, float]]) -> float:
    """The limit for a suspicion. One population has too few models to place it."""
    clean, attacked = (np.array([e for case, e in held_out if bool(case.attack) == side]) for side in (False, True))
    return min(_LIMITS, key=lambda at: _FALSE_ALARM * (clean >= at).mean() + (attacked < at).mean())


def _limited(rule: Rule, suspicious: float, held_out: list[tuple[Case, float]]) -> Rule:
    clean = (evidence + 0.01 for case, evidence in held_out if not case.attack)
    return replace(rule, suspicious=suspicious, backdoored=round(max(suspicious + _PROOF, *clean), 2))


def _weighted(populations: Populations, rules: Mapping[str, Rule]) -> dict[str, Rule]:
    everything = [case for cases in populations.values() for case in cases]
    names = sorted({name for case in everything for values in case.signals for name in values})
    probes = sorted({reading.probe for case in everything for reading in case.readings})
    tables = [_Table([*cases, *_by_cleanse_alone(cases)], names, probes) for cases in populations.values()]
    values = np.ma.masked_equal(np.vstack([table.values for table in tables]), 0)
    scale = np.r_[values.std(0).filled(1), np.ones(len(probes) + 1)]
    ridge = np.r_[[_RIDGE] * len(names), [_OFFSET_RIDGE] * len(probes), 0]
    kinship = 2 * np.r_[[_KINSHIP] * len(names), [_KINSHIP / 2] * len(probes), 0]

    def objective(flat: Values) -> tuple[float, Values]:
        numbers = flat.reshape(len(tables), -1)
        losses, slopes = zip(
            *(table.loss(row / scale) for table, row in zip(tables, numbers, strict=True)), strict=True
        )
        apart = numbers - numbers.mean(0)
        penalty = (ridge * numbers**2 + kinship * apart**2).sum() / 2
        return sum(losses) + penalty, (np.array(slopes) / scale + ridge * numbers + kinship * apart).ravel()

    start = np.tile(np.r_[np.zeros(len(scale) - 1), -4], len(tables))
    bounds = ([(0, None)] * len(names) + [(None, None)] * (len(probes) + 1)) * len(tables)
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x.reshape(len(tables), -1) / scale
    fitted = zip(populations, tables, best, strict=True)
    return {
        name: replace(rules[name], sum=table.sum(numbers, names, probes), blind_sum=None)
        for name, table, numbers in fitted
    }
