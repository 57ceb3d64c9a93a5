from dataclasses import replace
from datetime import date

from hypothesis import given
from hypothesis import strategies as st

from auditor.core.exits import FAIL_ON, worst
from auditor.core.results import CheckResult, Gate
from auditor.report.gate import Waiver, exit_code, with_waivers


@given(codes=st.lists(st.integers(0, 3), min_size=1))
def test_exit_codes_rank_1_2_3_0(codes):
    assert worst(codes) == next(code for code in (1, 2, 3, 0) if code in codes)


@given(
    findings=st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1),
    complete=st.booleans(),
    in_scope=st.booleans(),
    fail_on=st.sampled_from(FAIL_ON),
)
def test_the_gate_opens_only_for_a_scan_that_could_have_closed_it(
    badnets_result, findings, complete, in_scope, fail_on
):
    listed = tuple(
        replace(badnets_result.findings[0], id=str(n), proven=proven) for n, (proven, _) in enumerate(findings)
    )
    checks = {**badnets_result.checks, "graph": CheckResult("passed" if complete else "failed", "")}
    result = replace(badnets_result, findings=listed, checks=checks, in_scope=in_scope, gate=Gate(fail_on))
    waivers = [
        Waiver(result.model.fingerprint, str(n), "why", date.max) for n, (_, waived) in enumerate(findings) if waived
    ]
    standing = [proven for proven, waived in findings if not waived]
    reached = any(standing) if fail_on == "backdoored" else bool(standing)
    expected = (0 if fail_on == "never" else 1) if reached else 0 if complete and in_scope else 3
    assert exit_code(with_waivers(result, waivers, date.max)) == expected
