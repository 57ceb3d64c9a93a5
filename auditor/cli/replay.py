"""bdaudit replay"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from auditor.cli import options
from auditor.cli.terminal import show, show_replay
from auditor.core.outputs import HTML, JSON, write_json, write_text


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
    options.prepare([(output, HTML), (json_path, JSON)], model, settings.values())

    from auditor.api.replay import replay_with_examples
    from auditor.report.html import replay_report

    result = replay_with_examples(model, settings.pop("clean"), settings)  # type: ignore[arg-type]
    show_replay(result.replay)
    write_text(output, replay_report(replace(result, examples=()) if no_images else result), HTML)
    if json_path:
        write_json(json_path, result.replay.to_dict())
    show(f"Report: {output}")
