import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from auditor import checks
from sample_models.build import TARGETS
from tests.support import CLEAN, SAMPLES, bdaudit, clean_files, wrapped_onnx

QUICK = ("--clean", CLEAN, "--preset", "quick")


def read(name):
    return json.loads(Path(name).read_text())


def test_a_scan_writes_its_report_and_a_trigger_that_replay_accepts():
    run = bdaudit("scan", SAMPLES / "badnets.onnx", *QUICK, "--json", "result.json", "--verbose")
    result = read("result.json")
    assert (run.exit_code, result["schema"], result["verdict"]) == (1, 1, "backdoored")
    assert (result["findings"][0]["target"], result["findings"][0]["source"]) == (TARGETS["badnets"], None)
    assert result["model"]["sha256"] in Path("report.html").read_text()
    assert "BACKDOORED" in run.stdout and "searching" in run.stderr and "searching" not in run.stdout
    again = bdaudit(
        "replay",
        SAMPLES / "badnets.onnx",
        "--clean",
        CLEAN,
        "--trigger",
        result["findings"][0]["trigger_file"],
        "--json",
        "replay.json",
    )
    assert again.exit_code == 0
    assert read("replay.json")["asr"] == pytest.approx(result["replay"]["asr"], abs=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.onnx", "--clean", CLEAN], "absent.onnx does not exist"),
        ([SAMPLES / "clean.onnx", "--clean", "."], "holds no images"),
        ([SAMPLES / "clean.onnx", "--clean", CLEAN, "-o", "absent/report.html"], "cannot write absent/report.html"),
        ([SAMPLES / "clean.onnx", "--clean", CLEAN, "--json", SAMPLES / "clean.onnx"], "also an input"),
        ([SAMPLES / "clean.onnx", "--clean", CLEAN, "--checks", "oracle"], "unknown check 'oracle'"),
        ([SAMPLES / "clean.onnx", "--clean", CLEAN, "--triggered", CLEAN], "go together"),
        ([SAMPLES / "clean.onnx", "--clean", CLEAN, "--triggered", CLEAN, "--target", "6"], "6 classes"),
        ([SAMPLES / "clean.onnx", "--clean", CLEAN, "--layers", "nowhere"], "no layer 'nowhere'"),
        ([SAMPLES / "clean.onnx", "--clean", CLEAN, "--size", "64"], "does not run"),
        ([SAMPLES / "clean.onnx", "--clean", CLEAN, "--device", "cuda:99"], "does not work here"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(arguments, message):
    run = bdaudit("scan", *arguments)
    (line,) = run.stderr.splitlines()
    assert (run.exit_code, message in line) == (2, True)
    assert list(Path().iterdir()) == []


def test_a_model_that_does_not_fit_is_exit_3_even_with_fail_on_never():
    run = bdaudit(
        "scan", wrapped_onnx(lambda net, x: net(x) * 0), *QUICK, "--fail-on", "never", "--json", "result.json"
    )
    assert (run.exit_code, read("result.json")["verdict"], read("result.json")["replay"]) == (3, "inconclusive", None)
    assert "This is not a pass" in Path("report.html").read_text()


@pytest.mark.parametrize(("error", "code"), [(RuntimeError("out of memory"), 3), (KeyboardInterrupt(), 2)])
def test_a_check_that_stops_is_never_a_pass(error, code, monkeypatch):
    def stop(audit):
        raise error

    monkeypatch.setitem(checks.CHECKS, "graph", stop)
    assert bdaudit("scan", SAMPLES / "clean.onnx", *QUICK, "--checks", "graph,neural_cleanse").exit_code == code


def test_a_folder_of_models_names_the_one_that_it_could_not_scan():
    Path("models").mkdir()
    shutil.copy(SAMPLES / "clean.onnx", "models")
    Path("models/cut.onnx").write_bytes((SAMPLES / "clean.onnx").read_bytes()[:999])
    run = bdaudit("scan", "models", *QUICK, "--checks", "neural_cleanse", "--json", "result.json")
    assert (run.exit_code, [entry["verdict"] for entry in read("result.json")]) == (2, ["no_backdoor_found", None])
    assert "cut.onnx" in run.stderr
    assert "report-1-clean.html" in Path("report.html").read_text()


def test_screen_gives_every_input_a_row():
    Path("inputs").mkdir()
    shutil.copy(clean_files()[0], "inputs/=cmd().png")
    Path("inputs/broken.png").write_text("not an image")
    run = bdaudit(
        "screen", SAMPLES / "clean.onnx", "inputs", "--clean", CLEAN, "--csv", "rows.csv", "--json", "rows.json"
    )
    header, *rows = csv.reader(Path("rows.csv").read_text().splitlines())
    assert (run.exit_code, ",".join(header)) == (
        0,
        "path,prediction,flagged,score,recovered_label,orion,ted,label_confidence",
    )
    assert sorted(row[:3] for row in rows) == [["'=cmd().png", "0", "false"], ["broken.png", "unreadable", "true"]]
    assert read("rows.json")["counts"] == {"flagged": 0, "cleared": 1, "unreadable": 1}
    assert (len(read("rows.json")["rows"]), list(read("rows.json")["unreadable"])) == (2, ["broken.png"])
    assert "=cmd().png" in Path("screen.html").read_text()


def test_inspect_says_what_it_understood():
    bare, fitted = (bdaudit("inspect", SAMPLES / "clean.onnx", *more) for more in ([], ["--clean", CLEAN]))
    assert (bare.exit_code, fitted.exit_code) == (0, 0)
    assert "32x32; RGB" in bare.stdout and "not checked" in bare.stdout
    assert "stop=4" in fitted.stdout and "of 200" in fitted.stdout


def test_help_does_not_import_torch():
    code = "import sys, auditor.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
