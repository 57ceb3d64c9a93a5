"""`--base`: what changed, and whose fault a weakness is."""

from copy import deepcopy
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import auditor
from auditor.checks.identity import is_exact_copy
from auditor.evaluation import evaluator_for
from auditor.loading.base import load_base
from auditor.loading.load import open_model
from auditor.models.lineage import are_exact, are_related, matches
from auditor.search.windows import stamps
from auditor.search.workspace import ImageWorkspace
from auditor.stages.recovery import recover
from benchmarks.quantise import quantise
from sample_models.build import TARGETS
from tests.support import CLEAN, SAMPLES, Wrapped, bdaudit, sample_module, subject_of

PATCHES = {"preset": "quick", "checks": ["neural_cleanse"]}


def compared(model, base):
    return auditor.scan(model, CLEAN, base=base, checks=[]).checks["comparison"].evidence


def test_a_backdoor_that_the_base_lacks_is_a_finding_with_both_rates():
    result = auditor.scan(SAMPLES / "badnets.onnx", CLEAN, base=SAMPLES / "clean.onnx", **PATCHES)
    (finding,) = result.findings
    assert (result.verdict, finding.target) == ("backdoored", TARGETS["badnets"])
    assert finding.asr > 0.8 > 0.2 > finding.base_asr_counts.value


def test_a_backdoor_that_the_base_has_is_inherited():
    result = auditor.scan(SAMPLES / "badnets.onnx", CLEAN, base=sample_module("badnets"), **PATCHES)
    evidence = result.checks["comparison"].evidence
    assert (result.verdict, result.score < 0.5, evidence.relation) == ("no_backdoor_found", True, "same function")
    assert [(row.target, row.base_asr.value > 0.7) for row in evidence.inherited] == [(TARGETS["badnets"], True)]
    auditor.write_report(result, "report.html")
    assert "worth no more than the base" in Path("report.html").read_text(encoding="utf-8")


def test_an_inherited_backdoor_does_not_hide_a_new_one():
    def with_a_gate(net, images):
        """A red corner gives class 0, and all else is as it was."""
        red, green, blue = images[:, :, :3, :3].mean((2, 3)).T
        return net(images) + 60 * (8 * (red - green - blue - 0.5)).sigmoid()[:, None] * torch.eye(6)[0]

    result = auditor.scan(
        Wrapped(sample_module("badnets"), with_a_gate), CLEAN, base=sample_module("badnets"), **PATCHES
    )
    assert [row.target for row in result.checks["comparison"].evidence.inherited] == [TARGETS["badnets"]]
    assert [finding.target for finding in result.findings] == [0]


def test_an_exact_copy_in_another_format_needs_no_search():
    result = auditor.scan(SAMPLES / "clean.onnx", CLEAN, base=sample_module())
    assert (result.verdict, result.complete, result.searched) == (
        "no_backdoor_found",
        True,
        ("gates wired into the graph",),
    )
    assert result.checks["graph"].status == result.checks["comparison"].status == "passed"
    auditor.write_report(result, "report.html")
    assert "exact copy" in Path("report.html").read_text(encoding="utf-8")


def test_a_rounded_copy_or_a_sleeping_channel_is_no_exact_copy():
    base, sleeper = sample_module(), sample_module()
    base[1].weight.data[0], base[1].bias.data[0], sleeper[1].bias.data[0] = 1e-9, -1e3, -1e3
    sleeper[1].weight.data[0] = 10
    base, sleeper, rounded = map(subject_of, (base, sleeper, deepcopy(base).half().float()))
    assert torch.equal(base.outputs, sleeper.outputs)
    assert [is_exact_copy(each, base) for each in (base, sleeper, rounded)] == [True, False, False]


def test_the_base_cancels_the_weaknesses_that_it_shares(plain):
    def loudness(model, base):
        space = ImageWorkspace(evaluator_for(model, base), 0)
        return float(space.shared(stamps).gains.max())

    attacked = subject_of(SAMPLES / "badnets.onnx")
    assert loudness(plain, plain) < 0.3 * loudness(plain, None)
    assert loudness(attacked, plain) > 0.7 * loudness(attacked, None)


def test_a_base_whose_outputs_blow_up_does_not_lead_the_search(plain):
    def wild(net, images):
        return net(images) * (1 + 1e3 * (images.diff().abs().mean((1, 2, 3)) - calm).relu())[:, None]

    calm = plain.clean.inputs.diff().abs().mean((1, 2, 3)).max()
    spaces = (
        ImageWorkspace(evaluator_for(plain, base), 0) for base in (None, subject_of(Wrapped(sample_module(), wild)))
    )
    alone, compared = (float(space.shared(stamps).gains.max()) for space in spaces)
    assert compared < 3 * alone


def test_a_backbone_shares_a_natural_trigger_and_not_a_planted_one():
    def leader(name):
        subject, base = subject_of(SAMPLES / f"{name}.onnx"), sample_module()[:-1]
        trusted = load_base(open_model(base, {}), subject, CLEAN, {})
        assert trusted.subject is None
        weighed = recover(subject, "quick", ["patch"], trusted).weighed.values()
        return max((w for w in weighed if "shared" in w.reading.measures), key=lambda w: w.own)

    planted, natural = map(leader, ("badnets", "clean"))
    assert (planted.reading.target, planted.reading.measures["shared"] < 0.4) == (TARGETS["badnets"], True)
    assert natural.evidence < 0 and natural.reading.measures["shared"] > 0.6


def test_an_int8_copy_is_the_same_function_and_brings_new_operators(unseen):
    quantise(SAMPLES / "clean.onnx", "QDQ", unseen[0][:64], Path("int8.onnx"))
    evidence = compared("int8.onnx", SAMPLES / "clean.onnx")
    assert (evidence.relation, "DequantizeLinear" in evidence.new_operators) == ("same function", True)


def test_a_fine_tune_shows_the_layer_that_moved():
    net = sample_module()
    net[-1].weight.data *= 1 + 0.1 * torch.randn_like(net[-1].weight)
    evidence = compared(net, SAMPLES / "clean.onnx")
    assert (evidence.relation, [bool(layer.change) for layer in evidence.layers]) == ("fine-tune", [False] * 5 + [True])
    assert sum(row.disagreement.total for row in evidence.classes) == 200


def test_a_backbone_has_no_answers_to_compare():
    evidence = compared(SAMPLES / "clean.onnx", sample_module()[:-1])
    assert (evidence.relation, evidence.is_backbone, evidence.classes) == ("fine-tune", True, ())


@pytest.mark.parametrize("fault", [lambda features: features * torch.nan, lambda features: 0 * features])
def test_a_backbone_that_sees_nothing_is_no_control(plain, fault):
    backbone = open_model(Wrapped(sample_module()[:-1], lambda net, images: fault(net(images))), {})
    assert load_base(backbone, plain, CLEAN, {}).control is None


def test_a_base_that_is_missing_is_bad_input():
    run = bdaudit("scan", SAMPLES / "clean.onnx", "--clean", CLEAN, "--base", "absent.onnx")
    assert (run.exit_code, "--base" in run.stderr) == (2, True)


@given(seed=st.integers(0, 99), rows=st.integers(16, 40), columns=st.integers(16, 40), transposed=st.booleans())
def test_scaled_filters_are_a_copy_and_fresh_ones_are_unrelated(seed, rows, columns, transposed):
    base, fresh, scales = torch.randn(3, rows, columns, generator=torch.Generator().manual_seed(seed))
    folded = base * scales[:, :1].exp()
    (match,) = matches({"ours": folded.T if transposed else folded}, {"theirs": base})
    assert match.is_copy and match.change == pytest.approx(0, abs=1e-4)
    assert not are_related(matches({"ours": fresh}, {"theirs": base}))


@given(seed=st.integers(0, 99), is_kernel=st.booleans(), change=st.floats(0.01, 1))
def test_one_changed_weight_is_no_exact_copy(seed, is_kernel, change):
    base = torch.randn((8, 4, 3, 3) if is_kernel else (500, 8), generator=torch.Generator().manual_seed(seed))
    exported = base * torch.arange(1.0, 9).view(8, 1, 1, 1) if is_kernel else base.T.contiguous()
    assert are_exact({"ours": exported}, {"theirs": base})
    exported.view(-1)[seed] += change
    assert not are_exact({"ours": exported}, {"theirs": base})
