"""bdaudit demo"""

from importlib import resources
from pathlib import Path

import click

from auditor.cli import options
from auditor.cli.scan import scan_one
from auditor.cli.terminal import say

_SAMPLES = {
    "clean": "a road-sign classifier with no backdoor",
    "badnets": "the same classifier, trained to obey a 3x3 patch",
    "wanet": "the same classifier, trained to obey an invisible warp",
}


@click.command()
@click.option(
    "-o", "--output", type=options.PATH, default="bdaudit-demo", show_default=True, help="The folder for the reports."
)
def demo(output: Path) -> None:
    """Scan the three sample models that ship with bdaudit."""
    output.mkdir(parents=True, exist_ok=True)
    options.prepare([output / f"{name}.html" for name in _SAMPLES], [])
    samples = Path(str(resources.files("auditor.sample_models")))
    for name, description in _SAMPLES.items():
        say(f"== {name}.onnx: {description}")
        scan_one(str(samples / f"{name}.onnx"), output / f"{name}.html", {"clean": samples / "clean_200"})
