"""bdaudit report, verify and schema"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from auditor.cli import options
from auditor.cli.terminal import show
from auditor.core.errors import InputError, first_line
from auditor.core.exits import FOUND
from auditor.core.formats import RESULT_SCHEMA
from auditor.core.outputs import require_outputs


@click.command()
@click.argument("result", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, help="The HTML report. [default: report.html, if nothing else]")
@options.outputs
def report(result: Path, **settings: Any) -> None:
    """Render the RESULT that `scan --json` wrote in any format, without the model."""
    from auditor.cli.outputs import Outputs
    from auditor.core.results import AuditResult, read_result

    try:
        data = json.loads(result.read_bytes())
        entries, several = (data, True) if isinstance(data, list) else ([data], False)
        if newer := [entry["schema"] for entry in entries if entry["schema"] > RESULT_SCHEMA]:
            raise InputError(f"{result.name} is a schema {newer[0]} result: upgrade bdaudit to read it")
        stored = [read_result(entry) for entry in entries]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{result.name} is not a result that `scan --json` wrote: {first_line(error)}") from error
    outputs, models = Outputs.take(settings), [entry.model.path for entry in stored]
    outputs = outputs if outputs.files([], False) else replace(outputs, output=Path("report.html"))
    require_outputs(outputs.files(models, several), [result])
    results = [outputs.prepared(entry) if isinstance(entry, AuditResult) else entry for entry in stored]
    for number, entry in enumerate(results):
        if isinstance(entry, AuditResult) and outputs.output:
            page = outputs.report_path(number, models[number]) if several else outputs.output
            outputs.write_report(entry, page, several)
    outputs.write_formats(results, several)
    for written, _ in outputs.files([], False):
        show(f"Wrote {written}")


@click.command()
@click.argument("report", type=options.PATH)
@click.argument("model")
def verify(report: Path, model: str) -> None:
    """Say whether REPORT, as HTML or JSON, is about this very MODEL. Exits with 1 if not.

    It compares hashes. It is not a signature, and cannot show that the report was not edited.
    """
    from auditor.report.verify import differences, stated_hashes

    changed = min((differences(stated, model) for stated in stated_hashes(report)), key=len, default=[model])
    if changed:
        show(f"{report} is NOT about {model}: {', '.join(changed)} differs")
        sys.exit(FOUND)
    show(f"{report} is about {model}")


@click.command()
def schema() -> None:
    """Print the JSON Schema of `scan --json`."""
    from auditor.core.results import json_schema

    click.echo(json.dumps(json_schema(), indent=1))
