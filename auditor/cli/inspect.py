"""bdaudit inspect"""

from pathlib import Path
from typing import Any

import click

from auditor.cli import options
from auditor.cli.terminal import show
from auditor.core.errors import Inconclusive


@click.command()
@click.argument("model")
@click.option(
    "--clean", type=options.PATH, metavar="SET", help="Also find the preprocessing, the label map and the accuracy."
)
@options.model
def inspect(model: str, clean: Path | None, **settings: Any) -> None:
    """Show what bdaudit understands of MODEL, and which checks can run."""
    options.prepare([], model, [])

    from auditor.api.inspect import inspect_model

    facts, unfit = inspect_model(model, clean, **settings)
    for name, value in facts:
        show(f"{name:<22} {value}")
    if unfit:
        raise Inconclusive(unfit)
