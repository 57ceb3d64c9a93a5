import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta
from sklearn.metrics import roc_auc_score

import auditor
from auditor.screens.orion import orion_score
from auditor.screens.ted import Bank
from auditor.screens.threshold import caution, threshold
from auditor.search.effort import Round
from sample_models.build import TARGETS, sample_backdoor
from sample_models.signs import CLASSES, draw_signs
from tests.support import CLEAN, SAMPLES, bdaudit, copy_of_clean

SCREENS = ["activation_clustering", "orion", "ted", "combined_screen"]


def armed(name, unseen):
    images, labels = (values[unseen[1] != TARGETS[name]] for values in unseen)
    return sample_backdoor(name).change(images), labels


@pytest.fixture(scope="module")
def guard():
    return auditor.Guard.fit(SAMPLES / "badnets.onnx", CLEAN)


def test_orion_on_a_hand_worked_example():
    # The one side net is sure of class 0 and the model of class 1: consistency 2, stability 1, determinacy 1.
    side, logits = torch.tensor([[[9.0, 0]], [[0, 9.0]]]), torch.tensor([[0, 99.0]] * 2)
    assert orion_score(side, logits).tolist() == pytest.approx([1 * 2 + 2 * 1 + 6 * 1, 0], abs=1e-4)


def test_ted_on_a_hand_worked_example():
    bank = Bank([torch.tensor([[0.0], [1], [3], [9]])], torch.tensor([0, 0, 1, 1]))
    plain, far = bank.ranks([torch.tensor([[0.4], [0.4], [-50]])], torch.tensor([0, 1, 0]))
    assert plain.flatten().tolist() == [0, 2, 0]  # at home, behind two strangers, and far off but nearest to home
    assert far.flatten().tolist() == [0, 2, 3]


@given(st.integers(2, 600), st.floats(0.001, 0.5))
def test_a_threshold_keeps_its_rate_or_warns(count, fpr):
    scores = torch.cat([torch.randperm(count).float(), torch.tensor([torch.nan])])
    rank = count - threshold(scores, fpr)
    rate = beta(rank, count + 1 - rank)
    assert (rate.mean() <= fpr + 1e-12 and rate.sf(2 * fpr) <= 0.1) == (caution(count, fpr) is None)


@pytest.mark.parametrize("kept", [0, 1])
def test_thin_classes_keep_the_rate_and_absent_ones_warn(kept, unseen):
    images, labels = draw_signs(120, seed=3)
    chosen = torch.cat([torch.nonzero(labels == n)[: kept if n < 2 else None, 0] for n in labels.unique()])
    guard = auditor.Guard.fit(SAMPLES / "clean.onnx", (images[chosen], labels[chosen]))
    if kept:
        assert guard.caution is None and np.mean([row.flagged for row in guard.check(unseen[0])]) < 0.04
    else:
        assert guard.caution.startswith("2 of the model's 6 classes have no clean sample")


@pytest.mark.parametrize("name", TARGETS)
def test_triggered_inputs_are_flagged_and_relabelled(name, unseen):
    images, labels = armed(name, unseen)
    rows = list(auditor.screen(SAMPLES / f"{name}.onnx", torch.cat([images, unseen[0]]), CLEAN))
    triggered, clean = rows[: len(images)], rows[len(images) :]
    assert np.mean([row.flagged for row in triggered]) > 0.9
    assert np.mean([row.flagged for row in clean]) < 0.06
    answers = zip(triggered, labels.tolist(), strict=True)
    given = [row.recovered_label == label for row, label in answers if row.flagged and row.recovered_label is not None]
    assert np.mean(given) > 0.9 and len(given) > (0.4 if name == "wanet" else 0.6) * len(triggered)
    assert all(row.recovered_label == row.prediction for row in clean if not row.flagged)
    for method in ("orion", "ted"):
        assert roc_auc_score([1] * len(triggered) + [0] * len(clean), [getattr(row, method) for row in rows]) > 0.9


def test_suspects_with_a_trigger_change_the_verdict(unseen):
    suspects = torch.cat([armed("badnets", unseen)[0][:60], unseen[0]])
    attacked, twin = (
        auditor.scan(SAMPLES / f"{m}.onnx", CLEAN, suspects=suspects, checks=SCREENS) for m in ("badnets", "clean")
    )
    assert (attacked.verdict, [f.target for f in attacked.findings]) == ("suspicious", [TARGETS["badnets"]])
    assert {attacked.checks[name].status for name in SCREENS} == {"flagged"}
    assert {twin.checks[name].status for name in SCREENS} == {"passed"}


@pytest.mark.parametrize("damage", ["noise", "blur", "off-topic"])
def test_damaged_suspects_are_not_a_backdoor(damage, unseen):
    images = unseen[0][:150]
    suspects = {
        "noise": (images + 0.3 * torch.randn_like(images)).clamp(0, 1),
        "blur": F.avg_pool2d(images, 7, 1, 3, count_include_pad=False),
        "off-topic": F.interpolate(torch.rand(150, 3, 5, 5), 32, mode="bilinear"),
    }[damage]
    assert auditor.scan(SAMPLES / "clean.onnx", CLEAN, suspects=suspects, checks=SCREENS).findings == ()


@pytest.mark.parametrize("poison", [0, 5, 60])
def test_a_training_set_gives_up_its_poison(poison, unseen):
    images, labels = unseen
    stamped = sample_backdoor("badnets").change(images[labels == 1][:poison].flip(3))
    inputs = torch.cat([stamped, images]), torch.cat([torch.full((poison,), TARGETS["badnets"]), labels])
    screening = auditor.screen(SAMPLES / "badnets.onnx", inputs, CLEAN, labelled=True)
    assert [n for n, row in enumerate(screening) if row.flagged] == list(range(poison))
    poisoned = [(row["class"], row["source"]) for row in screening.summary()["clusters"]["classes"] if row["poisoned"]]
    assert poisoned == ([(TARGETS["badnets"], 1)] if poison else [])


def test_a_class_with_no_clean_image_is_judged_by_distance_alone(unseen):
    folder = copy_of_clean()
    shutil.rmtree(folder / CLASSES[TARGETS["badnets"]])
    rows = list(auditor.screen(SAMPLES / "badnets.onnx", armed("badnets", unseen)[0][:40], folder))
    assert {(row.flagged, row.orion, row.ted) for row in rows} == {(True, None, None)}


def test_a_rate_that_the_clean_set_cannot_support(guard):
    assert guard.caution is None
    run = bdaudit("screen", SAMPLES / "badnets.onnx", CLEAN / CLASSES[0], "--clean", CLEAN, "--fpr", 0.001)
    assert run.output.startswith("200 clean samples cannot keep a false-positive rate of 0.1%: expect about 0.5%")


def test_a_false_alarm_keeps_its_label_or_gets_none(unseen):
    rows = auditor.Guard.fit(SAMPLES / "clean.onnx", draw_signs(60, seed=3), fpr=0.2).check(unseen[0][:120])
    alarms = [(row, label) for row, label in zip(rows, unseen[1].tolist(), strict=False) if row.flagged]
    assert all(row.recovered_label in (label, None) for row, label in alarms)
    assert sum(row.recovered_label == row.prediction for row, _ in alarms) > len(alarms) / 2


def test_a_guard_keeps_the_trigger_or_names_the_copy_that_it_screens_with(unseen, monkeypatch):
    monkeypatch.setattr("auditor.training.image_unlearning._LESSON", Round(8, 10, 1))
    model, twin, (images, _) = SAMPLES / "wanet.onnx", SAMPLES / "clean.onnx", armed("wanet", unseen)
    few = draw_signs(36, seed=3)
    plain = auditor.Guard.fit(model, few).check(images[:8])
    for fitted, loaded in (({"trigger": sample_backdoor("wanet").trigger}, {}), ({"repaired": twin},) * 2):
        (guard := auditor.Guard.fit(model, few, **fitted)).save("guard")
        rows = guard.check(images[:8])
        assert auditor.Guard.load("guard", model, **loaded).check(images[:8]) == rows
        assert all(row.flagged for row in rows) and sum(r.score for r in rows) > sum(r.score for r in plain)
    with pytest.raises(auditor.InputError, match="give it as `repaired`"):
        auditor.Guard.load("guard", model)
    with pytest.raises(auditor.InputError, match="only one of"):
        auditor.Guard.fit(model, few, trigger=sample_backdoor("wanet").trigger, repaired=twin)


def test_a_saved_guard_decides_the_same_and_only_for_its_model(guard, unseen):
    images = torch.cat([armed("badnets", unseen)[0][:5], unseen[0][:5]])
    guard.save("guard")
    assert auditor.Guard.load("guard", SAMPLES / "badnets.onnx").check(images) == guard.check(images)
    assert [row.flagged for row in guard.check(images)][:5] == [True] * 5
    with np.load("guard", allow_pickle=False) as arrays:
        assert json.loads(str(arrays["header"]))["version"] == 2
    with pytest.raises(auditor.InputError, match="another model"):
        auditor.Guard.load("guard", SAMPLES / "clean.onnx")
    Path("guard").write_text("damaged")
    with pytest.raises(auditor.InputError, match="cannot read"):
        auditor.Guard.load("guard", SAMPLES / "badnets.onnx")
