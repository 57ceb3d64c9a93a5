"""bdaudit demo"""

from importlib import resources
from pathlib import Path

import click

from auditor.batch.job import Job
from auditor.cli import options
from auditor.cli.outputs import save_triggers
from auditor.cli.terminal import progress, say, show, show_result
from auditor.core.files import write_bytes, write_text

_SAMPLES = {
    "clean": "a road-sign classifier with no backdoor",
    "badnets": "the same classifier, trained to obey a 3x3 patch",
    "wanet": "the same classifier, trained to obey an invisible warp",
}


@click.command()
@click.option(
    "-o", "--output", type=options.PATH, default="bdaudit-demo", show_default=True, help="The folder to write to."
)
def demo(output: Path) -> None:
    """Scan the three sample models that ship with bdaudit, and leave copies of them to try."""
    output.mkdir(parents=True, exist_ok=True)
    options.require_outputs([output / f"{name}.html" for name in _SAMPLES], [])

    from auditor.batch.worker import scan_here
    from auditor.report.html import scan_report

    samples = Path(str(resources.files("auditor.sample_models")))
    for file in (*samples.glob("*.onnx"), *samples.glob("clean_200/*/*.png")):
        copy = output / file.relative_to(samples)
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(copy, file.read_bytes())
    for name, description in _SAMPLES.items():
        say(f"== {name}.onnx: {description}")
        job, report = Job(str(samples / f"{name}.onnx"), {"clean": samples / "clean_200"}), output / f"{name}.html"
        result = save_triggers(scan_here(job, progress), report)
        write_text(report, scan_report(result))
        show_result(result | {"model": {"path": f"{name}.onnx"}}, report)
    show(f"The models and their clean set are in {output}")
