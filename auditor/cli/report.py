"""bdaudit report, verify and schema"""

import json
import sys
from importlib import resources
from pathlib import Path
from typing import Any

import click

from auditor.cli import options
from auditor.cli.outputs import Outputs, output_options
from auditor.cli.terminal import show
from auditor.core.errors import InputError, first_line
from auditor.core.exits import FOUND
from auditor.core.files import write_text
from auditor.core.formats import RESULT_SCHEMA
from auditor.report.verify import differences, stated_hashes


@click.command()
@click.argument("result", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, help="The HTML report. [default: report.html, if nothing else]")
@output_options
def report(result: Path, **settings: Any) -> None:
    """Render the RESULT that `scan --json` wrote in any format, without the model."""
    if not any(Outputs.take(dict(settings)).paths):
        settings["output"] = Path("report.html")
    outputs = Outputs.take(settings)
    options.require_outputs(outputs.paths, [result])

    import jinja2

    from auditor.report.html import scan_report

    try:
        data = json.loads(result.read_bytes())
        several = isinstance(data, list)
        if newer := [entry["schema"] for entry in (data if several else [data]) if entry["schema"] > RESULT_SCHEMA]:
            raise InputError(f"{result.name} is a schema {newer[0]} result: upgrade bdaudit to read it")
        results = [outputs.prepared(entry) for entry in (data if several else [data])]
        for number, entry in enumerate(results):
            if entry["verdict"] and outputs.output:
                path = outputs.report_path(number, entry["model"]["path"]) if several else outputs.output
                write_text(path, scan_report(entry))
        outputs.write_formats(results, several)
    except (ValueError, LookupError, TypeError, AttributeError, jinja2.UndefinedError) as error:
        raise InputError(f"{result.name} is not a result that `scan --json` wrote: {first_line(error)}") from error
    for written in filter(None, outputs.paths):
        show(f"Wrote {written}")


@click.command()
@click.argument("report", type=options.PATH)
@click.argument("model")
def verify(report: Path, model: str) -> None:
    """Say whether REPORT, as HTML or JSON, is about this very MODEL. Exits with 1 if not.

    It compares hashes. It is not a signature, and cannot show that the report was not edited.
    """
    changed = min((differences(stated, model) for stated in stated_hashes(report)), key=len, default=[model])
    if changed:
        show(f"{report} is NOT about {model}: {', '.join(changed)} differs")
        sys.exit(FOUND)
    show(f"{report} is about {model}")


@click.command()
def schema() -> None:
    """Print the JSON Schema of `scan --json`."""
    click.echo(resources.files("auditor.report").joinpath("result.schema.json").read_text(), nl=False)
