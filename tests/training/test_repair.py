import json
from pathlib import Path

import onnx
import pytest
import torch

import auditor
from auditor.core.files import sha256
from auditor.data.images import write_class_folders
from sample_models.build import TARGETS, sample_backdoor
from sample_models.signs import CLASSES, draw_signs
from tests.support import CLEAN, SAMPLES, bdaudit

BADNETS = SAMPLES / "badnets.onnx"
QUICK = ("--clean", CLEAN, "--preset", "quick")


def test_a_recovered_trigger_is_unlearned_and_the_real_one_with_it(unseen):
    real = write_class_folders(
        Path("real"), sample_backdoor("badnets").change(unseen[0]), [CLASSES[n] for n in unseen[1]]
    )
    original = sha256(BADNETS)
    run = bdaudit(
        "repair", BADNETS, *QUICK, "-o", "mended.onnx", "--triggered", real, "--target", 3, "--json", "r.json"
    )
    result = json.loads(Path("r.json").read_text())
    assert (run.exit_code, result["repaired"], result["before"]["asr"] > 0.95, sha256(BADNETS)) == (
        0,
        True,
        True,
        original,
    )
    assert result["after"]["asr"] < 0.05 and result["after"]["r_acc"] > 0.9 and result["after"]["c_acc"] > 0.93
    assert result["after"]["counts"]["c_acc"]["total"] == 50 and "the recovered" in run.stdout
    old, new = (onnx.load(path).graph for path in (BADNETS, "mended.onnx"))
    assert (old.node, old.input, old.output) == (new.node, new.input, new.output)
    assert bdaudit("verify", "mended.report.html", "mended.onnx").exit_code == 0


def test_a_given_warp_is_unlearned(unseen):
    trigger = sample_backdoor("wanet").trigger
    result = auditor.repair(SAMPLES / "wanet.onnx", CLEAN, "mended.onnx", trigger=trigger, preset="quick")
    assert (result.faults, result.cautions) == ((), ())
    assert auditor.replay("mended.onnx", unseen, trigger=trigger).asr < 0.05


def test_a_backdoor_that_survives_is_exit_1():
    sample_backdoor("wanet").trigger.save("wrong.npz")
    run = bdaudit("repair", BADNETS, *QUICK, "-o", "mended.onnx", "--trigger", "wrong.npz", "--steps", 10)
    assert (run.exit_code, "The repair failed: a scan of the result says" in run.stdout) == (1, True)


def test_a_training_set_is_filtered(unseen):
    (images, labels), arm = draw_signs(900, seed=12), sample_backdoor("badnets").change
    poison = torch.nonzero(labels != TARGETS["badnets"])[:60, 0]
    images[poison], labels[poison] = arm(images[poison]), TARGETS["badnets"]
    result = auditor.repair(BADNETS, CLEAN, "mended.onnx", train=(images, labels), preset="quick", steps=150)
    assert {f"array[{n}]" for n in poison.tolist()} <= set(result.filtered) and len(result.filtered) < 75
    assert auditor.replay("mended.onnx", unseen, triggered=(arm(unseen[0]), unseen[1]), target=3).asr < 0.05


def test_the_clean_twin_has_nothing_to_repair_and_the_original_is_never_overwritten():
    assert "nothing to repair" in bdaudit("repair", SAMPLES / "clean.onnx", *QUICK, "-o", "mended.onnx").stderr
    with pytest.raises(auditor.InputError, match="never overwritten"):
        auditor.repair(BADNETS, CLEAN, BADNETS)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_write_that_stops_leaves_no_model(error, monkeypatch):
    sample_backdoor("badnets").trigger.save("known.npz")

    def half(path, data):
        with path.open("wb") as file:
            file.write(data[:100])
        raise error

    monkeypatch.setattr(Path, "write_bytes", half)
    run = bdaudit("repair", BADNETS, *QUICK, "-o", "mended.onnx", "--trigger", "known.npz", "--steps", 10)
    assert (run.exit_code, [path.name for path in Path().iterdir()]) == (2, ["known.npz"])
