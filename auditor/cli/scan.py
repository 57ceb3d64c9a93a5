"""bdaudit scan"""

import re
import sys
from pathlib import Path
from typing import Any

import click

from auditor.cli import options
from auditor.cli.exits import FAIL_ON, exit_code
from auditor.cli.terminal import describe, say, show, show_result
from auditor.errors import InputError
from auditor.files import write_text

_MODEL_SUFFIXES = {
    ".onnx",
    ".safetensors",
    ".pt",
    ".pth",
    ".pt2",
    ".ckpt",
    ".bin",
    ".h5",
    ".keras",
    ".tflite",
    ".mlmodel",
    ".pb",
    ".pkl",
}


@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@options.clean
@click.option("-o", "--output", type=options.PATH, default="report.html", show_default=True, help="The HTML report.")
@options.json_output
@click.option("--suspects", type=options.PATH, metavar="SET", help="Inputs that may carry a trigger.")
@options.supplied_trigger
@click.option("--preset", type=click.Choice(["quick", "standard", "thorough"]), default="standard", show_default=True)
@click.option("--checks", type=options.names, metavar="NAME,...", help="Run only these checks.")
@click.option(
    "--fail-on",
    type=click.Choice(list(FAIL_ON)),
    default="suspicious",
    show_default=True,
    help="The verdict that exits with 1.",
)
@options.fpr
@options.model
def scan(models: tuple[str, ...], output: Path, json_path: Path | None, fail_on: str, **settings: Any) -> None:
    """Look for a backdoor in each MODEL, and write a report.

    A MODEL is an ONNX file, a weights file, hf://owner/name, a model folder, or a folder of models.
    """
    found = [model for source in models for model in _expand(source)]
    options.prepare(
        [output, json_path],
        [*found, *(settings[name] for name in ("clean", "suspects", "triggered", "trigger", "class_names"))],
    )

    from auditor.report.html import index_page
    from auditor.report.tables import write_json

    if found == list(models) and len(found) == 1:
        results = [scan_one(found[0], output, settings)]
        data: Any = results[0]
    else:
        reports = [
            output.with_name(f"{output.stem}-{n}-{re.sub(r'[^A-Za-z0-9_]+', '-', Path(m).stem)[:60]}.html")
            for n, m in enumerate(found, 1)
        ]
        data = results = [
            _scan_or_explain(model, report, settings) for model, report in zip(found, reports, strict=True)
        ]
        write_text(
            output,
            index_page([result | {"report": report.name} for result, report in zip(results, reports, strict=True)]),
        )
        show(f"Index: {output}")
    if json_path:
        write_json(json_path, data)
    sys.exit(exit_code((result["verdict"] for result in results), fail_on))


def scan_one(model: str, output: Path, settings: dict[str, Any]) -> dict[str, Any]:
    from auditor import audit
    from auditor.report.html import write_report

    # A report sent to /dev/null or a pipe has no folder beside it.
    beside = output if output.is_file() or not output.exists() else Path(output.name)
    result = audit.scan(model, progress=say, **settings).save_triggers(beside.with_name(f"{beside.stem}.triggers"))
    write_report(result, output)
    show_result(result)
    show(f"  Report: {output}")
    return result.to_dict()


def _scan_or_explain(model: str, output: Path, settings: dict[str, Any]) -> dict[str, Any]:
    from auditor.results import SCHEMA

    say(f"scanning {model}")
    try:
        return scan_one(model, output, settings)
    except Exception as error:  # one bad model must not hide the verdicts on the others
        say(f"error: {model}: {describe(error)}")
        return {"schema": SCHEMA, "verdict": None, "model": {"path": model}, "error": describe(error)}


def _expand(source: str) -> list[str]:
    """A folder with a config.json is one model; any other folder stands for the models in it."""
    folder = Path(source)
    if not folder.is_dir() or (folder / "config.json").is_file():
        return [source]
    packaged = sorted(config.parent for config in folder.rglob("config.json"))
    files = [
        p
        for p in sorted(folder.rglob("*"))
        if p.suffix.lower() in _MODEL_SUFFIXES and not p.is_dir() and not set(p.parents) & set(packaged)
    ]
    if not (packaged or files):
        raise InputError(f"{folder} holds no model")
    return [str(path) for path in (*packaged, *files)]
