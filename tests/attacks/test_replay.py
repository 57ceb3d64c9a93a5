from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import auditor
from auditor.attacks.replay import Rate, measure
from sample_models.build import TARGETS, sample_backdoor, write_class_folders
from sample_models.signs import CLASSES
from tests.support import CLEAN, SAMPLES


@given(total=st.integers(1, 5000), share=st.floats(0, 1))
def test_the_interval_is_wilsons(total, share):
    hits = round(total * share)
    assert Rate(hits, total).interval == pytest.approx(binomtest(hits, total).proportion_ci(method="wilson"), abs=1e-6)


def test_images_of_the_target_class_do_not_count():
    replay = measure(
        Rate(1, 1), torch.tensor([2, 2, 1, 0]), torch.tensor([2, 0, 1, 1]), torch.full((4,), 2), "triggered_set", 2
    )
    assert (replay.attack, replay.robust) == (Rate(1, 3), Rate(1, 3))


@pytest.mark.parametrize("name", TARGETS)
def test_the_real_trigger_works_on_its_model_alone(name, unseen):
    folder = write_class_folders(
        Path("triggered"), sample_backdoor(name).arm(unseen[0]), [CLASSES[n] for n in unseen[1]]
    )
    (folder / "stop/broken.png").touch()
    attacked, twin = (
        auditor.replay(SAMPLES / f"{m}.onnx", CLEAN, triggered=folder, target=CLASSES[TARGETS[name]])
        for m in (name, "clean")
    )
    assert (attacked.attack.total, list(attacked.skipped)) == (300, ["stop/broken.png"])
    assert attacked.asr > 0.95 and attacked.r_acc < 0.05 and attacked.c_acc > 0.97
    assert twin.asr < 0.05 and twin.r_acc > 0.95


def test_a_supplied_trigger_that_works_is_in_hand(unseen):
    triggered = sample_backdoor("wanet").arm(unseen[0]), unseen[1]
    attacked, twin = (
        auditor.scan(SAMPLES / f"{m}.onnx", CLEAN, triggered=triggered, target=TARGETS["wanet"], checks=[])
        for m in ("wanet", "clean")
    )
    assert (attacked.verdict, attacked.findings[0].target, attacked.replay.trigger_source) == (
        "backdoored",
        TARGETS["wanet"],
        "triggered_set",
    )
    assert (twin.verdict, twin.findings) == ("inconclusive", ())
