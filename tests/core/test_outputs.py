"""No output path, however it is spelled, destroys an input or a file of another kind."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import auditor
from auditor.core.files import sha256
from sample_models.build import sample_backdoor
from tests.support import CLEAN, SAMPLES, bdaudit, copy_of_clean

COMMON = ("model.onnx", "--class-names", "names.txt", "--config", "settings.toml")
COMMANDS = {
    "scan": (
        ("--clean", "set", "--trigger", "known.npz"),
        ("-o", "--json", "--sarif", "--junit", "--markdown", "--cyclonedx"),
    ),
    "screen": (("set", "--clean", "set"), ("-o", "--csv", "--json")),
    "replay": (("--clean", "set", "--trigger", "known.npz"), ("-o", "--json")),
    "repair": (("--clean", "set", "--trigger", "known.npz", "-o", "new.onnx"), ("-o", "--json")),
    "plant": (("--data", "set", "--attack", "badnets", "--target", "1"), ("-o",)),
}


def snapshot():
    return {path: sha256(path) for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def inputs():
    shutil.copy(SAMPLES / "badnets.onnx", "model.onnx")
    sample_backdoor("badnets").trigger.save("known.npz")
    Path("names.txt").write_text("\n".join("abcdef"))
    Path("settings.toml").write_text("")
    Path("notes.json").write_text('{"mine": true}')
    Path("link").symlink_to("model.onnx")
    os.link("model.onnx", "twin.onnx")
    Path("here").symlink_to(".")
    image = next(copy_of_clean().glob("stop/*"))
    spellings = ["./set/../model.onnx", Path("model.onnx").absolute(), "link", "twin.onnx", "here/model.onnx"]
    return [*spellings, image, "set", "names.txt", "settings.toml", "known.npz", "notes.json"]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_output_replaces_an_input(command, inputs):
    (arguments, flags), before = COMMANDS[command], snapshot()
    for flag in flags:
        for path in inputs:
            run = bdaudit(command, *COMMON, *arguments, flag, path)
            assert (run.exit_code, "cannot write" in run.stderr) == (2, True), (flag, path, run.stderr)
    assert snapshot() == before


def test_a_glob_after_an_output_flag_destroys_no_model():
    for name in ("badnets", "clean"):
        shutil.copy(SAMPLES / f"{name}.onnx", ".")
    before = snapshot()
    assert bdaudit("scan", "--clean", CLEAN, "--json", "badnets.onnx", "clean.onnx").exit_code == 2
    assert snapshot() == before


def test_every_output_replaces_its_own_kind_and_report_never_its_input(badnets_result):
    Path("result.json").write_text(json.dumps(badnets_result.to_dict()))
    formats = [word for flag in COMMANDS["scan"][1] for word in (flag, flag.strip("-"))]
    assert [bdaudit("report", "result.json", *formats).exit_code for _ in range(2)] == [0, 0]
    assert bdaudit("report", "result.json", "--json", "./result.json").exit_code == 2
    assert bdaudit("report", "result.json", "--json", "o").exit_code == 2


def test_a_recovered_trigger_does_not_replace_the_supplied_one(badnets_result):
    (first,) = badnets_result.save_triggers("out").findings
    (second,) = badnets_result.save_triggers("out", keep=[Path(first.trigger_file)]).findings
    assert (first.trigger_file, second.trigger_file) == ("out/trigger-to-3.npz", "out/trigger-to-3-2.npz")


def test_a_folder_is_replaced_only_while_it_holds_nothing_of_the_users():
    def plant():
        return auditor.plant(SAMPLES / "clean.onnx", CLEAN, "m.onnx", attack="badnets", target=0, steps=10)

    assert plant().files == plant().files
    Path("m.triggered/.git").mkdir()
    before = snapshot()
    with pytest.raises(auditor.InputError, match="already there"):
        plant()
    assert snapshot() == before and Path("m.triggered/.git").is_dir()


def test_a_cache_keeps_no_sample_if_asked_and_never_costs_a_result():
    arguments = "scan", SAMPLES / "badnets.onnx", "--clean", CLEAN, "--checks", "neural_cleanse", "--no-images"
    assert bdaudit(*arguments, "--cache", "cache").exit_code == 1
    (entry,) = Path("cache").iterdir()
    assert [finding["examples"] for finding in json.loads(entry.read_text())["result"]["findings"]] == [[]]
    run = bdaudit(*arguments, "--cache", entry / "inside", "-o", "again.html")
    assert (run.exit_code, "not cached" in run.stderr, Path("again.html").exists()) == (1, True, True)


def test_sigterm_leaves_no_worker_and_no_part():
    models = SAMPLES / "badnets.onnx", SAMPLES / "clean.onnx"
    process = subprocess.Popen([sys.executable, "-m", "auditor", "scan", *models, "--clean", CLEAN])
    while not (workers := psutil.Process(process.pid).children()):
        time.sleep(0.05)
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 2
    assert not any(worker.is_running() for worker in workers) and not list(Path().iterdir())
