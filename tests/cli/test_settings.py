import json
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from auditor.core.files import sha256
from auditor.models.network import Identity
from auditor.report.waivers import Waiver, gate_verdict, with_waivers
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
        return bdaudit("scan", MODEL, "--cache", "cache").exit_code, Path("report.html").read_text(encoding="utf-8")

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
        ("output = '../elsewhere.html'", "outside this folder"),
        ("version = 2", "upgrade"),
        ("clean = ", "not valid TOML"),
        ("[[waiver]]\nfinding = 'trigger-to-3'", "exactly these fields"),
        ("[waiver]\nfinding = 'trigger-to-3'", "double brackets"),
    ],
)
def test_settings_that_are_refused(text, message):
    Path("bdaudit.toml").write_text(text)
    run = bdaudit("scan", MODEL, "--clean", CLEAN)
    assert (run.exit_code, message in run.stderr) == (2, True)


@given(findings=st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1), complete=st.booleans())
def test_the_gate_opens_only_when_every_finding_is_waived_and_every_check_ran(findings, complete):
    listed = [{"id": str(n), "proven": proven} for n, (proven, _) in enumerate(findings)]
    result = {"verdict": "backdoored", "model": {"fingerprint": "f"}, "findings": listed, "complete": complete}
    waivers = [Waiver("f", str(n), "why", date.max) for n, (_, waived) in enumerate(findings) if waived]
    left = gate_verdict(with_waivers(result, waivers, date.max))
    assert (left == "no_backdoor_found") == (complete and len(waivers) == len(findings))
    assert (left == "backdoored") == ((True, False) in findings)


def test_a_fingerprint_covers_external_weights():
    first, second = (Identity("m.onnx", "a", "ONNX", {"m.onnx.data": digest}) for digest in "bc")
    assert len({first.fingerprint, second.fingerprint, first.sha256}) == 3
