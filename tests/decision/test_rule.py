import json
import random
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from auditor.checks.neural_cleanse import anomaly_indices
from auditor.decision.fitting import Searched, fit_rule
from auditor.decision.readings import Reading
from auditor.decision.rule import Rule
from auditor.decision.statistics import WEIGHTS
from auditor.search.probes import ALL_PROBES, PHOTO_PROBES, PROBES

RULE = Rule.shipped()
USUAL = Reading("patch", 0, None, 64, 0.025, 1.0, 0.95, 1.5, 0.3, 0.3, None, None)


def patches(*sizes, **changes):
    return [replace(USUAL, target=target, size=size, **changes) for target, size in enumerate(sizes)]


def named(readings, rule=RULE, in_scope=True):
    return [weighed.reading.target for weighed in rule.flagged(rule.weigh(readings, in_scope))]


def test_every_probe_has_weights_and_a_fitted_range():
    assert set(ALL_PROBES) == set(WEIGHTS)
    for probes, rule in ((PROBES, RULE), (PHOTO_PROBES, Rule.shipped("photo"))):
        assert set(probes) == set(rule.absolute) == set(rule.relative)


def test_the_published_anomaly_index():
    assert anomaly_indices(torch.tensor([2.0, 18, 20, 22, 25])).tolist()[0] == pytest.approx(18 / (1.4826 * 2))
    assert anomaly_indices(torch.tensor([5.0, 50])).tolist() == pytest.approx([0.6745, -0.6745], abs=1e-3)
    assert anomaly_indices(torch.ones(5)).tolist() == [0] * 5


def test_each_small_mask_is_named_unless_it_does_not_work():
    assert named(patches(0.02, 0.025, 0.03, 0.03, 0.03)) == []
    assert named(patches(0.003, 0.03, 0.002, 0.03, 0.03)) == [2, 0]
    assert named(patches(0.003, 0.03, 0.002, 0.03, 0.03, success=0.2)) == []


def test_absolute_size_counts_only_in_scope():
    assert named(patches(*[0.001] * 5))
    assert not named(patches(*[0.001] * 5), in_scope=False)


@given(size=st.floats(0.001, 0.02), shrink=st.floats(0.1, 0.99))
def test_a_smaller_trigger_scores_higher(size, shrink):
    larger, smaller = (RULE.score(RULE.weigh(patches(s, 0.03, 0.03), True)[0].evidence) for s in (size, size * shrink))
    assert 0 < larger < smaller < 1


def test_repeats_raise_the_bar():
    once = patches(0.01, 0.03, 0.03)
    assert (
        RULE.weigh(once + [replace(r, attempt=1) for r in once], True)[0].evidence < RULE.weigh(once, True)[0].evidence
    )


def test_a_fitted_rule_rarely_flags_fresh_models_of_the_same_kind():
    chance = random.Random(0)
    models = [
        Searched(32, 10, 200, patches(*(chance.lognormvariate(-3.5, 0.3) for _ in range(5)))) for _ in range(1060)
    ]
    rule = Rule(**json.loads(fit_rule(models[:60]).to_json()))
    assert sum(bool(named(model.readings, rule)) for model in models[60:]) <= 30
    assert (
        rule.covers((32, 32), 10, 200) and not rule.covers((224, 224), 10, 200) and not rule.covers((32, 32), 1000, 200)
    )
