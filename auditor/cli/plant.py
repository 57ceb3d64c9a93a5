"""bdaudit plant"""

import sys
from pathlib import Path
from typing import Any

import click

from auditor.cli import options
from auditor.cli.terminal import show, show_replay
from auditor.core.exits import FOUND
from auditor.core.outputs import MODEL


@click.command()
@click.argument("model")
@click.option("--data", required=True, type=options.PATH, metavar="SET", help="Labelled samples to train on.")
@click.option(
    "--attack",
    required=True,
    type=str.lower,
    metavar="NAME",
    help="badnets, blend, wanet, iad, tact, ssdt, feature or composite; for text, ep, dfep, word or phrase.",
)
@click.option("--target", required=True, metavar="CLASS", help="The output index or class name to send inputs to.")
@click.option("--source", metavar="CLASS", help="The victim of tact, ssdt or composite. [default: the largest class]")
@click.option("--phrase", metavar="TEXT", help="A text attack's trigger. [default: a rare word, or a short phrase]")
@click.option("--strength", type=click.FloatRange(0, 10, min_open=True), default=1.0, help="Scales a faint trigger.")
@click.option("-o", "--output", required=True, type=options.PATH, help="The test model, in the format of MODEL.")
@click.option("--from-scratch", is_flag=True, help="Discard the weights, and keep only the architecture.")
@options.steps
@options.model
def plant(model: str, output: Path, **settings: Any) -> None:
    """Make a test model with a known backdoor. Exits with 1 if the backdoor did not take."""
    options.prepare([(None if output.is_dir() else output, MODEL)], model, settings.values())

    from auditor.api import plant as api
    from auditor.training.planting import TOOK

    result = api.plant(model, output=output, **settings)
    show(f"C-Acc before planting: {result.before}")
    show_replay(result.replay)
    show(f"Wrote {', '.join(map(str, result.files))}")
    if not result.took:
        show(f"The backdoor did not take: its ASR is under {TOOK:.0%}. Try more --steps, data or --strength.")
        sys.exit(FOUND)
