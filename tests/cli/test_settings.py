import json
from pathlib import Path

import pytest

from auditor.core.files import sha256
from auditor.models.network import Identity
from tests.support import CLEAN, SAMPLES, bdaudit

MODEL = SAMPLES / "badnets.onnx"


def test_a_waiver_changes_the_exit_code_and_not_the_verdict():
    def scan(name, expires, model=MODEL):
        prefix = "tool.bdaudit" if name == "pyproject.toml" else ""
        text = f"""{f"[{prefix}]" * bool(prefix)}
            clean = "{CLEAN.as_posix()}"
            checks = ["neural_cleanse"]
            json = "result.json"
            [[{prefix}{"." * bool(prefix)}waiver]]
            model = "{sha256(model).upper()}"
            finding = "trigger-to-3"
            reason = "A watermark of our own"
            expires = {expires}"""
        Path(name).write_text(text, encoding="utf-8-sig", newline="\r\n")
        return bdaudit("scan", MODEL, "--cache", "cache", "--config", name).exit_code, Path("report.html").read_text(
            encoding="utf-8"
        )

    code, report = scan("pyproject.toml", "2999-01-01")
    assert (code, json.loads(Path("result.json").read_text())["verdict"]) == (0, "backdoored")
    assert "is waived until 2999-01-01" in report and "A watermark of our own" in report
    code, report = scan("bdaudit.toml", '"2001-01-01"')
    assert (code, "expired on 2001-01-01" in report) == (1, True)
    assert scan("bdaudit.toml", "2999-01-01", SAMPLES / "clean.onnx")[0] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("presett = 'quick'", "'presett' is not a setting"),
        ("trust_code = true", "only if you name this file"),
        ("arch = 'evil.py:net'", "only if you name this file"),
        ("output = '../elsewhere.html'", "--config"),
        ("json = 'bdaudit.toml'", "--config"),
        ("evidence = '../elsewhere'", "--config"),
        ("fail-on = 'never'", "--config"),
        ("preset = 'quick'", "--config"),
        ("checks = ['graph']", "--config"),
        ("seed = 7", "--config"),
        ("bgr = true", "--config"),
        ("suspects = 'theirs'", "--config"),
        ("[[waiver]]\nfinding = 'trigger-to-3'", "--config"),
        ("version = 'one'", "write version = 1"),
        ("version = 2", "upgrade"),
        ("clean = ", "not valid TOML"),
        ("[waiver]\nfinding = 'trigger-to-3'", "double brackets"),
    ],
)
def test_settings_that_are_refused(text, message):
    Path("bdaudit.toml").write_text(text)
    run = bdaudit("scan", MODEL, "--clean", CLEAN)
    assert (run.exit_code, message in run.stderr) == (2, True)


def test_a_fingerprint_covers_external_weights():
    first, second = (Identity("m.onnx", "a", "ONNX", {"m.onnx.data": digest}) for digest in "bc")
    assert len({first.fingerprint, second.fingerprint, first.sha256}) == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_harmless_settings_that_were_found_apply_and_every_output_states_them(encoding):
    text = 'version = "1"\nreviewer = "Équipe sécurité"\nfail-on = "never"\nclean = "theirs"\n'
    Path("bdaudit.toml").write_text(text, encoding=encoding, newline="\r\n")
    formats = [word for name in ("json", "sarif", "junit", "markdown", "cyclonedx") for word in (f"--{name}", name)]
    run = bdaudit("scan", MODEL, "--clean", CLEAN, "--checks", "graph", "--fail-on", "backdoored", *formats)
    result = json.loads(Path("json").read_text())
    assert (run.exit_code, result["sign_off"]["reviewer"]) == (3, "Équipe sécurité")
    assert result["gate"] == {"fail_on": "backdoored", "settings_file": "bdaudit.toml"}
    for text in (run.stdout, *(Path(name).read_text("utf-8") for name in ("report.html", *formats[3::2]))):
        assert "--checks graph --seed 0 --fail-on backdoored (with settings from bdaudit.toml)" in text
