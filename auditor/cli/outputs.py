"""The files that `scan` and `report` write, all from the results' plain data."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from auditor.batch.job import Outcome
from auditor.cli import options
from auditor.core.exits import FAIL_ON
from auditor.core.files import short_name, write_bytes, write_text
from auditor.report.sharing import Data, without_samples

FORMATS = {
    "sarif": "SARIF 2.1.0",
    "junit": "JUnit XML",
    "markdown": "a Markdown summary",
    "cyclonedx": "a CycloneDX 1.6 model entry",
}
_SIGN_OFF = {
    "supplier": "The model's supplier",
    "reviewer": "The reviewer's name",
    "clean_source": "Where the clean set came from",
}

output_options = options.together(
    options.json_output,
    *(
        click.option(f"--{name}", type=options.PATH, metavar="FILE", help=f"Also write {f}.")
        for name, f in FORMATS.items()
    ),
    *(
        click.option(f"--{name.replace('_', '-')}", metavar="TEXT", help=f"{what}, for the report's first page.")
        for name, what in _SIGN_OFF.items()
    ),
    options.no_images,
    click.option(
        "--fail-on",
        type=click.Choice(list(FAIL_ON)),
        default="suspicious",
        show_default=True,
        help="The verdict that fails the gate.",
    ),
)


@dataclass(frozen=True)
class Outputs:
    output: Path | None
    json_path: Path | None
    sarif: Path | None
    junit: Path | None
    markdown: Path | None
    cyclonedx: Path | None
    supplier: str | None
    reviewer: str | None
    clean_source: str | None
    no_images: bool
    fail_on: str

    @classmethod
    def take(cls, settings: dict[str, Any]) -> "Outputs":
        return cls(*(settings.pop(field.name) for field in fields(cls)))

    @property
    def paths(self) -> list[Path | None]:
        return [self.output, self.json_path, *(getattr(self, name) for name in FORMATS)]

    def report_path(self, number: int, model: str) -> Path:
        """Of one model among several."""
        assert self.output is not None
        name = re.sub(r"[^A-Za-z0-9_]+", "-", Path(short_name(model)).stem)[:60]
        return beside(self.output, f"-{number + 1}-{name}.html")

    def prepared(self, result: Data) -> dict[str, Any]:
        if not result["verdict"]:
            return dict(result)
        signed = {name: getattr(self, name) or result["sign_off"][name] for name in _SIGN_OFF}
        return {**(without_samples(result) if self.no_images else result), "sign_off": signed}

    def write_formats(self, results: Sequence[Data], several: bool) -> None:
        """Everything but the report of each model."""
        from auditor.report import cyclonedx, junit, markdown, sarif
        from auditor.report.html import index_page
        from auditor.report.tables import write_json

        if several and self.output:
            links = [self.report_path(n, result["model"]["path"]).name for n, result in enumerate(results)]
            write_text(self.output, index_page(results, links))
        if self.json_path:
            write_json(self.json_path, results if several else results[0])
        if self.sarif:
            write_json(self.sarif, sarif.sarif(results))
        if self.cyclonedx:
            write_json(self.cyclonedx, cyclonedx.cyclonedx(results))
        if self.junit:
            write_text(self.junit, junit.junit(results, self.fail_on))
        if self.markdown:
            write_text(self.markdown, markdown.markdown(results))


def beside(report: Path, ending: str) -> Path:
    """A report sent to /dev/null or a pipe has no folder beside it, so the working folder serves."""
    place = report if report.is_file() or not report.exists() else Path(report.name)
    return place.with_name(place.stem + ending)


def save_triggers(outcome: Outcome, report: Path, no_images: bool = False) -> dict[str, Any]:
    """Write the trigger files beside the report, and return a result that names them."""
    folder, findings = beside(report, ".triggers"), []
    for finding in outcome.result["findings"]:
        data, path = outcome.triggers.get(finding["id"]), folder / f"{Path(finding['id']).name}.npz"
        if data and not (no_images and finding["kind"] == "composite"):  # that one holds clean images
            folder.mkdir(exist_ok=True)
            write_bytes(path, base64.b64decode(data))
            finding = finding | {"trigger_file": str(path)}
        findings.append(finding)
    return outcome.result | {"findings": findings}
