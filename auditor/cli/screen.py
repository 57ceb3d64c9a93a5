"""bdaudit screen"""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import click

from auditor.cli import options
from auditor.cli.terminal import say, show
from auditor.core.outputs import CSV, HTML, JSON, write_text


@click.command()
@click.argument("model")
@click.argument("inputs", type=options.PATH)
@options.clean()
@options.report("screen.html")
@click.option("--csv", "csv_path", type=options.PATH, metavar="FILE", help="Also write one row an input.")
@options.json_output
@options.no_images
@options.fpr
@click.option("--labelled", is_flag=True, help="INPUTS is a labelled training set: find its poisoned class and files.")
@click.option(
    "--trigger", type=options.PATH, multiple=True, metavar="FILE", help="A trigger file of a scan, to screen with."
)
@click.option("--repaired", metavar="MODEL", help="A copy that bdaudit repair wrote, to screen with.")
@options.model
def screen(
    model: str,
    inputs: Path,
    output: Path,
    csv_path: Path | None,
    json_path: Path | None,
    no_images: bool,
    **settings: Any,
) -> None:
    """Find which of INPUTS carry a trigger, and recover their true labels."""
    read = [inputs, *settings.values(), *settings["trigger"]]
    options.prepare([(output, HTML), (csv_path, CSV), (json_path, JSON)], model, read)

    from auditor.api import screen as api
    from auditor.report.html import screen_report
    from auditor.report.tables import csv_rows, json_rows

    rows = api.screen(model, inputs, **settings)
    summarise = cache(partial(rows.result, samples=not no_images))
    with ExitStack() as files:
        writers = [files.enter_context(csv_rows(csv_path))] if csv_path else []
        writers += [files.enter_context(json_rows(json_path, summarise))] if json_path else []
        for row in rows:
            if row.error:
                say(f"cannot read {row.path}: {row.error}")
            for write in writers:
                write(replace(row, words=()) if no_images else row)
    result = summarise()
    write_text(output, screen_report(result), HTML)
    show(", ".join(f"{count} {name}" for name, count in result.counts.items()))
    for cluster in result.clusters.classes if result.clusters else ():
        if cluster.poisoned:
            source = "several classes" if cluster.source is None else f"class {cluster.source}"
            show(f"Class {cluster.label} is poisoned: {cluster.poisoned} files, taken from {source}")
    for note in result.inputs.notes:
        say(note)
    show(f"Report: {output}")
