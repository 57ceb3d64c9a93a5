"""What release 0.1 (commit aa8af87) wrote still opens, whole, and what its manual showed still runs."""

import json
from pathlib import Path

import jsonschema
import pytest
import torch

import auditor
from auditor.core.results import read_result
from sample_models.build import sample_backdoor
from tests.support import CLEAN, SAMPLES, bdaudit

HERE, MODEL = Path(__file__).parent, SAMPLES / "badnets.onnx"


def leaves(value):
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return [value] if items is None else [leaf for item in items for leaf in leaves(item)]


def kept(old, new):
    """Whether `new` holds all of `old`, under the same keys but for evidence, which may be arranged anew."""
    if isinstance(old, dict):
        if "evidence" in old and isinstance(old["evidence"], dict):
            return set(leaves(old["evidence"])) <= set(leaves(new["evidence"])) and kept(
                old | {"evidence": None}, new | {"evidence": None}
            )
        return all(kept(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(kept, old, new, strict=False))
    return new == (pytest.approx(old, abs=1e-7) if isinstance(old, float) else old)


@pytest.mark.parametrize("name", ["image.json", "text.json", "several.json"])
def test_a_result_opens_whole_and_renders(name):
    formats = [word for flag in ("json", "sarif", "junit", "markdown", "cyclonedx") for word in (f"--{flag}", flag)]
    assert bdaudit("report", HERE / name, "-o", "page.html", *formats).exit_code == 0
    old, new = (json.loads(path.read_text()) for path in (HERE / name, Path("json")))
    for before, after in zip(*((data if isinstance(data, list) else [data]) for data in (old, new)), strict=True):
        for row in (row for check in before.get("checks", {}).values() for row in leaves_of_intervals(check)):
            del row["interval"]  # computed afresh, to more digits
        assert kept(before, after) and read_result(after) == read_result(before)
    jsonschema.validate(new, json.loads(bdaudit("schema").stdout))


def leaves_of_intervals(check):
    return [check["evidence"]["flagged"]] if "flagged" in check["evidence"] else []


def test_a_result_is_still_about_its_model():
    assert [bdaudit("verify", HERE / "image.json", model).exit_code for model in (MODEL, SAMPLES / "clean.onnx")] == [
        0,
        1,
    ]


def test_trigger_files_change_images_as_they_did(plain):
    images = plain.clean.inputs[:8]
    for name, expected in json.loads((HERE / "triggers.json").read_text()).items():
        change = auditor.Trigger.load(HERE / name)(images) - images
        assert (change * torch.arange(32)).abs().mean((0, 2, 3)).tolist() == pytest.approx(expected, rel=1e-3)
    assert auditor.scan(MODEL, CLEAN, trigger=HERE / "patch.npz", checks=[]).verdict == "suspicious"
    assert auditor.Trigger.load(HERE / "insertion.npz")(["fine"]) in (["cf fine"], ["fine cf"])


def test_a_guard_still_guards(unseen):
    guard = auditor.Guard.load(HERE / "guard.npz", MODEL)
    triggered = sample_backdoor("badnets").change(unseen[0][unseen[1] != 3][:20])
    assert (
        sum(row.flagged for row in guard.check(triggered))
        >= 18
        > 3
        >= sum(row.flagged for row in guard.check(unseen[0][:20]))
    )


def test_settings_waivers_and_a_manifest():
    run = bdaudit("scan", HERE / "manifest.toml", "--config", HERE / "settings.toml", "--json", "result.json")
    (result,) = json.loads(Path("result.json").read_text())
    assert (run.exit_code, result["verdict"], result["findings"][0]["waiver"]["active"]) == (0, "backdoored", True)


def test_the_documented_api(badnets_result, unseen):
    result, finding = badnets_result, badnets_result.findings[0]
    assert (result.verdict, result.in_scope, result.clean_accuracy, finding.target) == ("backdoored", True, 1, 3)
    assert all(
        (result.score, result.reasons, result.checks, result.searched, result.not_searched, finding.kind, finding.asr)
    )
    assert finding.trigger(unseen[0]).shape == unseen[0].shape and result.to_dict()["schema"] == 1
    replay = auditor.replay(
        MODEL, CLEAN, trigger=auditor.Trigger.load(result.save_triggers("out").findings[0].trigger_file)
    )
    assert replay.c_acc == 1 and replay.asr > 0.8 > replay.r_acc and replay.by_class and replay.strengths
    auditor.write_report(result, "report.html", images=False)
    rows = auditor.screen(MODEL, unseen[0][:4], CLEAN, fpr=0.05)
    assert [row.prediction for row in rows] == unseen[1][:4].tolist() and rows.summary()["counts"]["unreadable"] == 0
    assert finding.examples[0].clean not in Path("report.html").read_text("utf-8")
