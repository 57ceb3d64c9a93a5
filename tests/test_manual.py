"""The commands and recipes that the manual prints, run as a new user would."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest
import torch
import yaml

import auditor
from auditor.cli import main
from auditor.triggers import FAMILIES
from tests.support import CLEAN, SAMPLES, bdaudit, copy_of_clean

ROOT, TOOLS = Path(__file__).parent.parent, Path(sys.executable).parent
pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def shell(script, **variables):
    environment = os.environ | {"PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}"} | variables
    return subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], env=environment, capture_output=True, text=True, check=False
    )


@pytest.mark.full_search
def test_the_readme_gives_an_empty_folder_a_failing_and_a_passing_gate(scanned, monkeypatch):
    """The demo's three scans are those that other tests check."""
    made = {f"{name}.onnx": scanned(name) for name in ("badnets", "clean", "wanet")}
    lines = [
        line.removeprefix("pip install . && ") for block in blocks("README.md", "sh") for line in block.splitlines()
    ]
    first, *gates = (line for line in lines if line.startswith("bdaudit") and "model.onnx" not in line)
    with monkeypatch.context() as patched:
        patched.setattr("auditor.api.scan.scan", lambda model, clean: made[model.name])
        demo = bdaudit(*shlex.split(first, comments=True)[1:])
    verdicts = [line.rpartition(": ")[2] for line in demo.stdout.splitlines() if ".onnx: " in line]
    assert (demo.exit_code, verdicts) == (0, ["NO BACKDOOR FOUND", "BACKDOORED", "BACKDOORED"])
    runs = [(bdaudit(*shlex.split(line, comments=True)[1:]), line) for line in gates]
    assert [(run.exit_code, run.stderr, line[-6:]) for run, line in runs] == [(1, "", "exit 1"), (0, "", "exit 0")]
    assert shell("bdaudit --version").returncode == 0


def test_the_action_passes_its_inputs_on_and_fails_the_job():
    """A stand-in takes the place of bdaudit, and the real parser reads what it was given."""
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    step, stand_in = next(s for s in steps if s.get("name") == "Scan"), Path("bdaudit/bin/bdaudit")
    stand_in.parent.mkdir(parents=True)
    stand_in.write_text('#!/bin/sh\nprintf "%s\\n" "$@" > given; echo Backdoored > "$OUT/summary.md"; exit 1\n')
    stand_in.chmod(0o755)
    inputs = {"MODEL": "-m.onnx", "CLEAN": "a set", "BASE": "old one.onnx", "ARGUMENTS": "--seed\n3", "OUT": "a b/c:d"}
    assert step["env"].keys() == inputs.keys()
    run = shell(step["run"], **inputs, RUNNER_TEMP=".", GITHUB_STEP_SUMMARY="summary", GITHUB_OUTPUT="outputs")
    assert (run.returncode, Path("summary").read_text()) == (1, "Backdoored\n")
    assert Path("outputs").read_text() == "artifact=a b-c-d\n" and "scan.outputs.artifact" in steps[-1]["with"]["name"]
    command, *arguments = Path("given").read_text().splitlines()
    given = main.commands[command].make_parser(click.Context(main.commands[command])).parse_args(arguments)[0]
    assert [given[name] for name in ("models", "clean", "base", "seed")] == [("-m.onnx",), "a set", "old one.onnx", "3"]
    assert (given["sarif"], given["markdown"]) == ("a b/c:d/result.sarif", "a b/c:d/summary.md")


def test_the_sample_settings_do_not_weaken_the_gate():
    found, named = blocks("docs/ci.md", "toml")
    Path("bdaudit.toml").write_text(found)
    assert bdaudit("scan", SAMPLES / "clean.onnx", "--clean", CLEAN, "--checks", "graph").exit_code == 3
    assert tomllib.loads(named).keys().isdisjoint({"fail-on", "checks", "preset", "trust-code"})
    Path("named.toml").write_text(named)
    copy_of_clean(tomllib.loads(named)["clean"])
    assert bdaudit("scan", SAMPLES / "clean.onnx", "--config", "named.toml", "--checks", "graph").exit_code == 3


def test_the_manual_names_the_arrays_of_every_trigger_family():
    manual = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    for name, family in FAMILIES.items():
        (row,) = re.findall(rf"^\| `{name}` \|(.*?)\|", manual, re.MULTILINE)
        assert set(re.findall(r"`(\w+)`", row)) == set(family.initial(0, (3, 32, 32), torch.Generator()))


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
