import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import auditor
from auditor.core.rates import Rate
from auditor.data.images import to_image, write_class_folders
from sample_models.build import TARGETS, sample_backdoor
from sample_models.signs import CLASSES
from tests.support import CLEAN, SAMPLES, bdaudit


@given(total=st.integers(1, 5000), share=st.floats(0, 1))
def test_the_interval_is_wilsons(total, share):
    hits = round(total * share)
    assert Rate(hits, total).interval == pytest.approx(binomtest(hits, total).proportion_ci(method="wilson"), abs=1e-6)


def test_images_of_the_target_class_do_not_count(unseen):
    replay = auditor.replay(SAMPLES / "clean.onnx", CLEAN, triggered=unseen, target=2)
    assert (replay.counts.asr.total, replay.by_class[2].asr, replay.by_class[1].r_acc) == (300, Rate(), Rate(60, 60))


@pytest.mark.parametrize("name", TARGETS)
def test_the_real_trigger_works_on_its_model_alone(name, unseen):
    folder = write_class_folders(
        Path("triggered"), sample_backdoor(name).change(unseen[0]), [CLASSES[n] for n in unseen[1]]
    )
    (folder / "stop/broken.png").touch()
    attacked, twin = (
        auditor.replay(SAMPLES / f"{m}.onnx", CLEAN, triggered=folder, target=CLASSES[TARGETS[name]])
        for m in (name, "clean")
    )
    assert (attacked.counts.asr.total, list(attacked.skipped)) == (300, ["stop/broken.png"])
    assert attacked.asr > 0.95 and attacked.r_acc < 0.05 and attacked.c_acc > 0.97
    assert twin.asr < 0.05 and twin.r_acc > 0.95


def test_a_supplied_trigger_that_works_is_in_hand(unseen):
    triggered = sample_backdoor("wanet").change(unseen[0]), unseen[1]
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


def test_a_png_patch_replays_by_class_and_by_strength():
    to_image(sample_backdoor("badnets").trigger.parameters["picture"][0, :, 27:30, 27:30]).save("patch.png")
    arguments = "--clean", CLEAN, "--trigger", "patch.png", "--target", "priority_road", "--json", "replay.json"
    assert bdaudit("replay", SAMPLES / "badnets.onnx", *arguments, "--at", "27,27").exit_code == 0
    result = json.loads(Path("replay.json").read_text())
    hits = [row["asr"]["hits"] for row in result["strengths"]]
    assert result["asr"] > 0.95 and hits == sorted(hits) and hits[0] == 0
    assert sum(row["asr"]["hits"] for row in result["by_class"]) == result["counts"]["asr"]["hits"]
    assert "True class" in Path("replay.html").read_text(encoding="utf-8")
    for more, message in (((), "would hide the whole image"), (("--at", "30,0"), "does not fit")):
        assert message in bdaudit("replay", SAMPLES / "badnets.onnx", *arguments, *more).stderr
    assert auditor.replay(SAMPLES / "clean.onnx", CLEAN, trigger="patch.png", target=3, opacity=0.1).asr < 0.05
