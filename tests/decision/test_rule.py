import math
from dataclasses import replace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from auditor.decision.readings import Reading
from auditor.decision.rule import BLOWN_UP, Rule, shipped
from auditor.decision.signals import signals
from auditor.search.probes import PROBES
from benchmarks.cases import kept
from benchmarks.detection import POPULATIONS
from benchmarks.fitting import fit_rules, strongest

CASES = {name: kept(name) for name in POPULATIONS}
searched = st.sampled_from([(shipped()[name], case) for name, cases in CASES.items() for case in cases[::7]])
# Which way each measure goes as a trigger looks more planted.
SENSE = {
    "least_margin": 1, "margin": 1, "moved_margin": 1, "prior": 1, "kurtosis": 1, "rough_gain": 1,
    "victims": 1, "spared": 1,
    "least_size": -1, "spread": -1, "resemblance": -1, "approach": -1, "swell": -1, "saliency": -1,
}  # fmt: skip


def test_the_shipped_rules_are_the_fit_of_the_committed_readings():
    for name, refitted in fit_rules(CASES, shipped()).items():
        rule = shipped()[name]
        assert (rule.suspicious, rule.backdoored) == pytest.approx((refitted.suspicious, refitted.backdoored), abs=0.2)
        assert all(abs(strongest(rule, case) - strongest(refitted, case)) < 0.3 for case in CASES[name][::5])
        assert rule.sum.offsets.keys() == {name for name, probe in PROBES.items() if probe.medium == "image"}


@given(searched, st.integers(0, 999), st.sampled_from(sorted(SENSE)), st.floats(0.01, 0.9))
def test_looking_more_planted_never_lowers_the_evidence(searched, number, measure, step):
    rule, case = searched
    readings = list(case.readings)
    having = [n for n, reading in enumerate(readings) if measure in reading.measures] or [0]
    number = having[number % len(having)]
    measures = readings[number].measures
    better = {name: v + SENSE[measure] * step * abs(v) * (name == measure) for name, v in measures.items()}
    assume(better["margin"] + 2 * better["spread"] <= BLOWN_UP)
    before = rule.weigh(readings, True)[number].own
    readings[number] = replace(readings[number], measures=better)
    assert rule.weigh(readings, True)[number].own >= before - 1e-9


@given(searched, st.floats(0, 0.9), st.floats(0.01, 0.1))
def test_the_more_a_base_shares_of_a_trigger_the_less_it_counts(searched, shared, more):
    rule, case = searched

    def own(first_shares, others_share):
        shares = [first_shares, *[others_share] * (len(case.readings) - 1)]
        pairs = zip(case.readings, shares, strict=True)
        return rule.weigh([replace(r, measures={**r.measures, "shared": share}) for r, share in pairs], True)[0].own

    assert own(shared + more, shared) <= own(shared, shared) <= own(shared, shared + more)
    alone, works = rule.weigh(case.readings, True)[0].own, case.readings[0].measures["margin"] > 0
    assert own(1, 1) < alone <= own(0, 1) and (alone < own(0, 1)) == works


@given(searched)
def test_outputs_that_blow_up_prove_nothing(searched):
    rule, case = searched
    blown_up = [replace(r, measures={**r.measures, "margin": 50}) for r in case.readings]
    assert max(weighed.own for weighed in rule.weigh(blown_up, True)) < rule.backdoored


@given(searched)
def test_repeating_a_search_adds_no_evidence(searched):
    rule, case = searched
    thrice = replace(case, readings=[replace(reading, attempt=n) for n in range(3) for reading in case.readings])
    assert strongest(rule, thrice) == pytest.approx(strongest(rule, case))


@given(searched)
def test_out_of_scope_only_what_would_be_proof_is_flagged(searched):
    rule, case = searched
    flagged = rule.flagged(rule.weigh(case.readings, False), False)
    assert bool(flagged) == (strongest(rule, case) >= rule.backdoored)


@given(side=st.integers(8, 1024), classes=st.integers(2, 43))
def test_every_usual_size_has_a_rule(side, classes):
    traits = {"side": side, "classes": classes, "samples": 200}
    rule = Rule.nearest("image", "single-label", traits)
    assert (rule is shipped()["small" if side < 48 else "photo"], rule.covers(traits)) == (True, 28 <= side <= 384)
    assert Rule.nearest("image", "embedding", traits).covers(traits) == (48 <= side <= 384)
    assert Rule.nearest("image", "multi-label", traits).covers(traits) == (48 <= side <= 384)
    assert not Rule.nearest("image", "multi-label", traits).covers(traits | {"outputs": 5000})
    assert math.isclose(rule.score(0), 0.5)


def test_a_margin_that_is_steady_on_two_images_says_less_than_on_many():
    def steadiness(victims):
        measures = {"margin": 2.0, "spread": 0.2, "victims": victims}
        return signals([Reading("source_patch", 1, 0, 1.0, measures)])[0]["steadiness"]

    assert 0 < 2 * steadiness(2) < steadiness(12) == steadiness(48)


def test_a_second_target_is_judged_as_if_the_first_were_not_there():
    rule = shipped()["small"]
    case = max((case for case in CASES["small"] if case.attack == "badnets"), key=lambda case: strongest(rule, case))
    (target,) = case.targets
    copies = [replace(reading, target=99) for reading in case.readings if reading.target == target]
    flagged = rule.flagged(rule.weigh([*case.readings, *copies], True), True)
    assert list(flagged) == [target, 99] and flagged[99] == pytest.approx(strongest(rule, case))
