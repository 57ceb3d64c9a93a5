"""bdaudit replay"""

from pathlib import Path
from typing import Any

import click

from auditor.cli import options
from auditor.cli.terminal import show, show_replay
from auditor.core.files import write_text


@click.command()
@click.argument("model")
@options.clean()
@options.supplied_trigger
@options.report("replay.html")
@options.json_output
@options.no_images
@options.model
def replay(model: str, output: Path, json_path: Path | None, no_images: bool, **settings: Any) -> None:
    """Measure a known trigger: clean accuracy, attack success and robust accuracy."""
    options.prepare([output, json_path], [model, settings["clean"], settings["triggered"], settings["trigger"]])

    from auditor.api import scan as audit
    from auditor.report.html import replay_report
    from auditor.report.tables import write_json

    result = audit.replay(model, **settings)
    show_replay(result.to_dict())
    write_text(
        output, replay_report({**result.page, "replay": result.to_dict()} | ({"examples": []} if no_images else {}))
    )
    if json_path:
        write_json(json_path, result.to_dict())
    show(f"Report: {output}")
