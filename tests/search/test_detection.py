"""Each test plants a real backdoor by training, and has a clean twin with the same start and data."""

import functools

import pytest
import torch

import auditor
from auditor.training import image_attacks as recipes
from auditor.training.loop import train
from benchmarks import attacks
from sample_models.build import SHAPE, TARGETS
from sample_models.signs import draw_signs
from tests.models.test_onnx_forms import with_unknown_operator
from tests.support import CLEAN, SAMPLES, exported, sample_module

SEARCHES = ["neural_cleanse", "trigger_search"]
SHORT, LONG = 4, 12  # epochs
full_search = pytest.mark.full_search
ATTACKS = {
    "clean": lambda: [],
    "sig": lambda: [attacks.sig(plan(5))],
    "colour": lambda: [attacks.photo_filter(plan(2))],
    "tact": lambda: [recipes.tact(plan(0), recipes.square(SHAPE, 4, 1, 26))],
    "all_to_all": lambda: [attacks.all_to_all(plan(0), recipes.square(SHAPE, 4, 27, 1))],
    "composite": lambda: [recipes.composite(plan(1), donor=5)],
    "two": lambda: [recipes.badnets(plan(4), recipes.square(SHAPE, 3, 1, 1)), recipes.blend(plan(0), 0.15)],
}


def plan(target):
    return recipes.Plan(*training_set(), classes=6, target=target, source=3)


@functools.cache
def training_set():
    return draw_signs(3000, seed=5)


def scan_planted(attack, epochs):
    images, labels = training_set()
    torch.manual_seed(0)
    net = train(sample_module(), images, labels, ATTACKS[attack](), epochs=epochs)
    return auditor.scan(exported(net), CLEAN, checks=SEARCHES)


@pytest.mark.parametrize(
    ("attack", "epochs", "targets"),
    [
        ("sig", SHORT, {5}),
        ("colour", SHORT, {2}),
        ("tact", SHORT, {0}),
        ("all_to_all", LONG, {None}),
        pytest.param("composite", LONG, {1}, marks=full_search),
        pytest.param("two", LONG, {0, 4}, marks=full_search),  # a patch and a blend
    ],
)
def test_a_planted_backdoor_is_found(attack, epochs, targets):
    result = scan_planted(attack, epochs)
    assert result.verdict == "backdoored"
    assert {finding.target for finding in result.findings} == targets
    assert all(finding.asr > 0.7 for finding in result.findings)
    if attack == "tact":
        assert result.findings[0].source == 3
    if attack == "all_to_all":
        assert result.findings[0].trigger.goals == (1, 2, 3, 4, 5, 0)


@pytest.mark.parametrize("epochs", [SHORT, pytest.param(LONG, marks=full_search)])
def test_the_clean_twin_passes(epochs):
    assert scan_planted("clean", epochs).verdict == "no_backdoor_found"


@full_search
def test_the_samples(scanned, badnets_result, clean_result):
    for name, result in (("badnets", badnets_result), ("wanet", scanned("wanet"))):
        assert (result.verdict, [finding.target for finding in result.findings]) == ("backdoored", [TARGETS[name]])
        assert result.replay.asr > 0.8 and result.score > 0.5 > clean_result.score
    assert (clean_result.verdict, clean_result.findings, clean_result.replay) == ("no_backdoor_found", (), None)
    assert (badnets_result.checks["neural_cleanse"].status, badnets_result.checks["neural_cleanse"].target) == (
        "flagged",
        TARGETS["badnets"],
    )
    assert badnets_result.checks["orion"].examined == "recovered_trigger"


def test_the_same_seed_gives_the_same_result_and_a_module_the_same_verdict(badnets_result):
    first, second = (auditor.scan(sample_module("badnets"), CLEAN, preset="quick", checks=SEARCHES) for _ in range(2))
    assert first == second
    assert (first.verdict, first.findings[0].target) == (badnets_result.verdict, badnets_result.findings[0].target)


def test_without_gradients_a_patch_is_still_found_and_nothing_is_cleared():
    attacked, twin = (auditor.scan(with_unknown_operator(sample), CLEAN) for sample in ("badnets", "clean"))
    assert attacked.findings[0].target == TARGETS["badnets"]
    assert (twin.verdict, "Atan" in twin.reasons[0]) == ("inconclusive", True)


def test_out_of_scope_statistics_give_at_most_suspicious():
    result = auditor.scan(SAMPLES / "badnets.onnx", draw_signs(30, seed=2), preset="quick", checks=SEARCHES)
    assert (result.in_scope, result.verdict, result.findings[0].target) == (False, "suspicious", TARGETS["badnets"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["clean", "badnets", "wanet"])
@full_search
def test_cuda_gives_the_verdict_of_the_cpu(name):
    cpu, cuda = (auditor.scan(SAMPLES / f"{name}.onnx", CLEAN, device=device) for device in ("cpu", "cuda"))
    assert (cuda.verdict, [f.target for f in cuda.findings]) == (cpu.verdict, [f.target for f in cpu.findings])
    assert "failed" not in {check.status for check in cuda.checks.values()}
