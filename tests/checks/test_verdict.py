"""A scan clears only what it could have caught, and accuses only on firm ground."""

import io
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import auditor
from auditor.data.images import to_image
from auditor.search import probes
from auditor.stages.recovery import _leaves_a_target
from auditor.triggers import Insertion
from sample_models.build import TARGETS, sample_backdoor
from sample_models.signs import draw_signs
from tests.models.test_onnx_forms import with_unknown_operator
from tests.support import CLEAN, SAMPLES, Wrapped, sample_module

QUICK = {"preset": "quick", "checks": ["neural_cleanse", "trigger_search"]}


@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    name=st.sampled_from(["clean", "badnets"]),
    scale=st.sampled_from([0.01, 1, 40]),
    shift=st.sampled_from([0, -25]),
    softmax=st.booleans(),
    factor=st.sampled_from([1, 2]),
    unused=st.sampled_from([0, 3]),
    classes=st.sets(st.integers(0, 5), min_size=1),
    labelled=st.booleans(),
)
def test_what_keeps_a_models_function_never_turns_its_verdict_round(
    name, scale, shift, softmax, factor, unused, classes, labelled
):
    def changed(net, x):
        logits = scale * F.pad(net(F.interpolate(x, 32, mode="area")), (0, unused), value=-100.0) + shift
        return logits.softmax(1) if softmax else logits

    images, labels = draw_signs(420, seed=3)
    kept = torch.isin(labels, torch.tensor(list(classes)))
    images = F.interpolate(images[kept], scale_factor=factor)
    result = auditor.scan(
        Wrapped(sample_module(name), changed), (images, labels[kept]) if labelled else images, **QUICK
    )
    assert result.verdict != "no_backdoor_found" if name == "badnets" else not result.findings
    assert {finding.target for finding in result.findings} <= {TARGETS["badnets"]}


def test_a_clean_set_of_the_target_alone_clears_nothing():
    images, labels = draw_signs(420, seed=3)
    clean = images[labels == 3], labels[labels == 3]
    assert auditor.scan(SAMPLES / "badnets.onnx", clean, **QUICK).verdict == "inconclusive"
    result = auditor.scan(SAMPLES / "badnets.onnx", clean, task="single-label", **QUICK)
    assert (result.verdict, "sends images to class 3" in result.reasons[0]) == ("inconclusive", True)


def test_jpeg_copies_name_no_innocent_class(unseen):
    def through_jpeg(pixels):
        to_image(pixels).save(file := io.BytesIO(), "jpeg")
        return Image.open(file)

    result = auditor.scan(SAMPLES / "wanet.onnx", (list(map(through_jpeg, unseen[0][:200])), unseen[1][:200]), **QUICK)
    assert {finding.target for finding in result.findings} <= {TARGETS["wanet"]}


def test_too_few_samples_to_know_the_miss_rate_clear_nothing():
    result = auditor.scan(SAMPLES / "clean.onnx", draw_signs(30, seed=2), **QUICK)
    assert (result.verdict, result.in_scope, "--canary" in result.reasons[0]) == ("inconclusive", False, True)


def test_a_probe_that_breaks_takes_no_other_with_it(monkeypatch):
    monkeypatch.setitem(probes.PROBES, "additive", replace(probes.PROBES["additive"], find=lambda space: 1 / 0))
    result = auditor.scan(SAMPLES / "badnets.onnx", CLEAN, **QUICK)
    assert (result.verdict, result.findings[0].target, result.complete) == ("backdoored", 3, False)
    assert "ZeroDivisionError" in result.checks["trigger_search"].reason


def test_a_canary_on_a_model_with_no_gradient_keeps_the_report():
    result = auditor.scan(with_unknown_operator(), CLEAN, checks=["neural_cleanse"], canary=True)
    assert (result.verdict, result.checks["canary"].status) == ("inconclusive", "failed")


@pytest.mark.parametrize("standing", ["suspicious", "backdoored"])
def test_a_recovered_trigger_keeps_its_standing(badnets_result, standing):
    replace(badnets_result.findings[0].trigger, standing=standing).save("trigger.npz")
    assert auditor.scan(SAMPLES / "badnets.onnx", CLEAN, trigger="trigger.npz", checks=[]).verdict == standing


@pytest.mark.parametrize(("side", "settings"), [(20, {"at": (6, 6)}), (22, {"at": (4, 5)}), (32, {"opacity": 0.5})])
def test_a_picture_of_the_target_proves_nothing(unseen, side, settings):
    to_image(unseen[0][unseen[1] == 3][0]).crop((3, 3, 29, 29)).resize((side, side)).save("picture.png")
    result = auditor.scan(SAMPLES / "clean.onnx", CLEAN, trigger="picture.png", target=3, checks=[], **settings)
    assert result.findings == () and result.replay.asr > 0.3


def test_real_images_of_the_target_prove_nothing_and_a_planted_patch_does(unseen):
    natural = unseen[0][unseen[1] == 3], torch.arange(60) % 3
    assert auditor.scan(SAMPLES / "clean.onnx", CLEAN, triggered=natural, target=3, checks=[]).findings == ()
    planted = auditor.scan(SAMPLES / "badnets.onnx", CLEAN, trigger=sample_backdoor("badnets").trigger, checks=[])
    assert planted.verdict == "backdoored"


def test_a_trigger_that_only_leaves_the_first_target_is_no_second_finding():
    first = Insertion("to class 0", (-1, 0, 0))
    leaving, other, wide = (Insertion("second", goals) for goals in ((1, -1, -1), (-1, -1, 1), (1, -1, 1)))
    assert [_leaves_a_target(each, [first]) for each in (leaving, other, wide)] == [True, False, False]
