"""bdaudit repair"""

import sys
from pathlib import Path
from typing import Any

import click

from auditor.cli import options
from auditor.cli.terminal import show, show_replay, show_result
from auditor.core.exits import FOUND, INCONCLUSIVE
from auditor.core.outputs import HTML, JSON, MODEL, write_json, write_text


@click.command()
@click.argument("model")
@options.clean()
@click.option("-o", "--output", required=True, type=options.PATH, help="The repaired model, in the format of MODEL.")
@options.supplied_trigger
@click.option("--train", type=options.PATH, metavar="SET", help="The labelled training set, to filter and train on.")
@click.option("--from-scratch", is_flag=True, help="Retrain on the filtered --train set, in place of fine-tuning.")
@click.option(
    "--max-loss",
    type=click.FloatRange(0, 100),
    default=3.0,
    show_default=True,
    metavar="POINTS",
    help="The clean accuracy that the repair may cost.",
)
@options.steps
@options.preset
@options.json_output
@options.model
def repair(model: str, output: Path, json_path: Path | None, **settings: Any) -> None:
    """Unlearn a model's triggers, and scan the result. Exits with 1 if the repair did not work.

    --trigger takes the place of the first scan. A --triggered set is only measured, never trained on.
    """
    report = output.resolve().with_name(f"{output.resolve().stem}.report.html")
    outputs = [(None if output.is_dir() else output, MODEL), (report, HTML), (json_path, JSON)]
    options.prepare(outputs, model, settings.values())

    from auditor.api import repair as api
    from auditor.report.html import scan_report

    result = api.repair(model, output=output, **settings)
    for row in result.rows:
        show(f"With {row.trigger}, on samples that the repair did not train on:")
        for name, replay in (("before", row.before), ("after", row.after)):
            show_replay(replay, f"  {name:<7}")
    if result.filtered is not None:
        show(f"Activation Clustering took {len(result.filtered)} files out of the training set.")
    write_text(report, scan_report(result.rescan), HTML)
    show_result(result.rescan, report)
    if json_path:
        write_json(json_path, result.to_dict())
    for line in (*result.cautions, *(f"The repair failed: {fault}" for fault in result.faults)):
        show(line)
    sys.exit(FOUND if result.faults else INCONCLUSIVE if result.rescan.verdict == "inconclusive" else 0)
