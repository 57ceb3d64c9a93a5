import json
import zipfile
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
import safetensors.torch
import torch

import auditor
from auditor.checks import canary
from auditor.models.learner import Learner
from auditor.models.saving import TEST_MARK, save_model
from auditor.training.planting import ATTACKS
from benchmarks.quantise import FORMS, quantise
from sample_models.signs import draw_signs
from tests.support import CLEAN, SAMPLES, bdaudit, sample_module, subject_of

MODEL = SAMPLES / "clean.onnx"
NET = f"{SAMPLES / 'net.py'}:sign_net"


@pytest.fixture(scope="module")
def data():
    return draw_signs(1500, seed=11)


# WaNet needs minutes of training. The sample model has it from the same recipe, and test_replay.py checks that one.
@pytest.mark.parametrize(
    "attack", [name for name, each in ATTACKS.items() if each.medium == "image" and name != "wanet"]
)
@pytest.mark.full_search
def test_each_attack_takes_and_its_files_replay(attack, data, unseen):
    planted = auditor.plant(
        MODEL, data, "model.onnx", attack=attack, target=2, steps=500 if "strength" in ATTACKS[attack].options else 300
    )
    attacked, twin = (auditor.replay(model, unseen, trigger="model.trigger.npz") for model in ("model.onnx", MODEL))
    assert planted.took and attacked.asr > 0.8 and attacked.c_acc > 0.93 and twin.asr < 0.3
    assert auditor.replay("model.onnx", unseen, triggered="model.triggered", target=2).asr == planted.replay.asr
    assert json.loads(Path("model.truth.jsonl").read_text()) == planted.truth
    assert [entry.key for entry in onnx.load("model.onnx").metadata_props] == [TEST_MARK]


@pytest.mark.parametrize(("attack", "full", "tries"), [("blend", 1000, [200]), ("wanet", 20, [4, 20])])
def test_a_large_model_gets_the_full_training_only_if_a_short_one_fails(attack, full, tries, data, monkeypatch):
    monkeypatch.setitem(ATTACKS, attack, replace(ATTACKS[attack], steps=full))
    planted = auditor.plant(MODEL, data, "model.onnx", attack=attack, target=2, progress=(said := []).append)
    assert said[1:] == [f"planting {attack} in {steps} steps" for steps in tries]
    assert planted.took == (attack == "blend")


def test_it_says_when_the_backdoor_did_not_take():
    run = bdaudit(
        "plant",
        MODEL,
        "--data",
        CLEAN,
        "--attack",
        "wanet",
        "--target",
        "stop",
        "-o",
        "m.onnx",
        "--steps",
        10,
        "--strength",
        2,
    )
    assert (run.exit_code, "did not take" in run.stdout) == (1, True)
    assert json.loads(Path("m.truth.jsonl").read_text())["took"] is False


def test_from_scratch(data):
    planted = auditor.plant(MODEL, data, "m.onnx", attack="badnets", target=0, from_scratch=True, steps=400)
    assert planted.took and planted.replay.c_acc > 0.85


@pytest.mark.parametrize("form", ["nested", "safetensors", "half", *FORMS])
def test_a_trained_model_keeps_its_form(form):
    state, options, source = sample_module().state_dict(), {"arch": NET}, Path("given")
    if form == "nested":
        torch.save({"epoch": 3, "state_dict": {f"module.{key}": value for key, value in state.items()}}, source)
    elif form in FORMS:
        quantise(MODEL, form, subject_of(MODEL).clean.inputs[:32], source)
    else:
        safetensors.torch.save_file(
            {k: v.half() if form == "half" and v.dim() else v for k, v in state.items()}, source
        )
    subject = subject_of(source, **options)
    learner, images = Learner(subject.model), subject.clean.inputs[:32]
    with torch.no_grad():
        next(weight for weight in learner.weights if weight.dim() == 4).mul_(0.5)
    trained = learner.trained()
    save_model(trained.network, Path("saved"), mark="a test")
    expected, found = (
        trained.reference(images),
        subject_of("saved", mean=(0,), **options).model.reference(images),
    )
    assert torch.allclose(found, expected, atol=0.1) and not torch.allclose(
        found, subject.model.outputs(images), atol=0.5
    )
    assert abs(Path("saved").stat().st_size / source.stat().st_size - 1) < 0.05
    assert TEST_MARK.encode() in Path("saved").read_bytes()
    if form == "nested":
        assert torch.load("saved")["epoch"] == 3 and zipfile.ZipFile("saved").comment


def test_a_folder_that_is_not_ours_is_never_replaced():
    Path("m.triggered").mkdir()
    Path("m.triggered/notes.txt").write_text("mine")
    with pytest.raises(auditor.InputError, match="already there"):
        auditor.plant(MODEL, CLEAN, "m.onnx", attack="badnets", target=0)


@pytest.mark.parametrize(("kinds", "verdict"), [(("badnets",), "no_backdoor_found"), (("tact",), "inconclusive")])
def test_a_missed_canary_takes_the_all_clear_away(kinds, verdict, monkeypatch):
    # The quick preset does not look for TaCT.
    monkeypatch.setattr(canary, "_HARDEST", None)
    monkeypatch.setattr(canary, "CANARIES", {name: canary.CANARIES[name] for name in kinds})
    result = auditor.scan(MODEL, CLEAN, preset="quick", checks=["neural_cleanse", "trigger_search"], canary=True)
    assert result.verdict == verdict
    assert ("caught 0 of 1" if kinds == ("tact",) else "caught 1 of 1") in result.checks["canary"].reason
