"""bdaudit replay"""

from pathlib import Path
from typing import Any

import click

from auditor.cli import options
from auditor.cli.terminal import show_replay


@click.command()
@click.argument("model")
@options.clean
@options.supplied_trigger
@options.json_output
@options.model
def replay(model: str, json_path: Path | None, **settings: Any) -> None:
    """Measure a known trigger: clean accuracy, attack success and robust accuracy."""
    options.prepare([json_path], [model, settings["clean"], settings["triggered"], settings["trigger"]])

    from auditor import audit
    from auditor.report.tables import write_json

    result = audit.replay(model, **settings)
    show_replay(result)
    if json_path:
        write_json(json_path, result.to_dict())
