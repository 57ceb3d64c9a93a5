"""bdaudit demo"""

from dataclasses import replace
from importlib import resources
from pathlib import Path

import click

from auditor.cli import options
from auditor.cli.terminal import say, show, show_result
from auditor.core.outputs import HTML, NEW, make_folder, require_outputs, write_bytes, write_text

_SAMPLES = {
    "clean": "a road-sign classifier with no backdoor",
    "badnets": "the same classifier, trained to obey a 3x3 patch",
    "wanet": "the same classifier, trained to obey an invisible warp",
}


@click.command()
@click.option(
    "-o", "--output", type=options.PATH, default="bdaudit-demo", show_default=True, help="The folder to write to."
)
@options.verbose
def demo(output: Path) -> None:
    """Scan the three sample models that ship with bdaudit, and leave copies of them to try."""
    require_outputs([(make_folder(output) / f"{name}.html", HTML) for name in _SAMPLES], [])

    from auditor.api.scan import scan
    from auditor.models.devices import keep_freed_memory
    from auditor.report.html import scan_report

    keep_freed_memory()
    samples = Path(str(resources.files("auditor.sample_models")))
    for file in (*samples.glob("*.onnx"), *samples.glob("clean_200/*/*.png")):
        if not (copy := output / file.relative_to(samples)).exists():
            write_bytes(make_folder(copy.parent) / copy.name, file.read_bytes(), NEW)
    for name, description in _SAMPLES.items():
        say(f"== {name}.onnx: {description}")
        result = scan(samples / f"{name}.onnx", samples / "clean_200").save_triggers(output / f"{name}.triggers")
        write_text(report := output / f"{name}.html", scan_report(result), HTML)
        show_result(replace(result, model=replace(result.model, path=f"{name}.onnx")), report)
    show(f"The models and their clean set are in {output}")
