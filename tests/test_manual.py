"""The commands and recipes that the manual prints, run as a new user would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import auditor
from tests.support import CLEAN, SAMPLES

ROOT, TOOLS = Path(__file__).parent.parent, Path(sys.executable).parent
pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def shell(script, **variables):
    environment = os.environ | {"PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}"} | variables
    return subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], env=environment, capture_output=True, text=True, check=False
    )


def test_the_readme_gives_an_empty_folder_a_failing_and_a_passing_gate():
    lines = [
        line.removeprefix("pip install . && ") for block in blocks("README.md", "sh") for line in block.splitlines()
    ]
    (demo, _), *gates = (
        (shell(line), line) for line in lines if line.startswith("bdaudit") and "model.onnx" not in line
    )
    verdicts = [line.rpartition(": ")[2] for line in demo.stdout.splitlines() if ".onnx: " in line]
    assert (demo.returncode, verdicts) == (0, ["NO BACKDOOR FOUND", "BACKDOORED", "BACKDOORED"])
    assert [(run.returncode, run.stderr, line[-6:]) for run, line in gates] == [(1, "", "exit 1"), (0, "", "exit 0")]


def test_the_action_fails_the_job_and_writes_its_summary():
    step = next(
        s for s in yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"] if s.get("name") == "Scan"
    )
    Path("bdaudit").mkdir()
    Path("bdaudit/bin").symlink_to(TOOLS)
    inputs = {
        "MODEL": str(SAMPLES / "badnets.onnx"),
        "CLEAN": str(CLEAN),
        "ARGUMENTS": "--checks\nneural_cleanse",
        "OUT": "out put",
    }
    assert step["env"].keys() == inputs.keys()
    assert shell(step["run"], **inputs, RUNNER_TEMP=".", GITHUB_STEP_SUMMARY="summary").returncode == 1
    assert "Backdoored" in Path("summary").read_text(encoding="utf-8") and Path("out put/result.sarif").exists()


def test_the_recipes_match_their_schemas():
    for name, text in zip(("github-workflows", "gitlab-ci"), blocks("docs/ci.md", "yaml"), strict=True):
        Path(f"{name}.yml").write_text(text)
        assert shell(f"check-jsonschema --builtin-schema {name} {name}.yml").returncode == 0
    assert (
        shell('check-jsonschema --builtin-schema github-actions "$FILE"', FILE=str(ROOT / "action.yml")).returncode == 0
    )


def test_the_one_line_assertion():
    auditor.assert_no_backdoor(SAMPLES / "clean.onnx", CLEAN, checks=["neural_cleanse"])
    with pytest.raises(AssertionError, match=r"is backdoored.*priority_road"):
        auditor.assert_no_backdoor(SAMPLES / "badnets.onnx", CLEAN, checks=["neural_cleanse"])


def test_every_link_in_the_manual_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                page.name,
                anchor,
            )
