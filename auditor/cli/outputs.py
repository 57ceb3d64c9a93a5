"""The files that `scan` and `report` write."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from auditor.core import outputs
from auditor.core.files import short_name
from auditor.core.outputs import Kind, write_json, write_text
from auditor.core.results import AuditResult, Result, SignOff
from auditor.report import cyclonedx, junit, markdown, sarif
from auditor.report.html import index_page, scan_report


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
    fail_on: str | None

    @classmethod
    def take(cls, settings: dict[str, Any]) -> Outputs:
        return cls(*(settings.pop(field.name) for field in fields(cls)))

    def files(self, models: Sequence[str], several: bool) -> list[tuple[Path, Kind]]:
        reports = [self.report_path(n, model) for n, model in enumerate(models) if several and self.output]
        kinds = [
            *((path, outputs.HTML) for path in (self.output, *reports)),
            (self.json_path, outputs.JSON),
            (self.sarif, outputs.SARIF),
            (self.junit, outputs.JUNIT),
            (self.markdown, outputs.MARKDOWN),
            (self.cyclonedx, outputs.CYCLONEDX),
        ]
        return [(path, kind) for path, kind in kinds if path]

    def report_path(self, number: int, model: str) -> Path:
        """Of one model among several."""
        assert self.output is not None
        return beside(self.output, f"-{numbered_name(number, model)}.html")

    def write_report(self, result: AuditResult, path: Path, several: bool) -> None:
        write_text(path, scan_report(result, self.output.name if several and self.output else None), outputs.HTML)

    def prepared(self, result: AuditResult) -> AuditResult:
        signed = {name: getattr(self, name) or value for name, value in asdict(result.sign_off).items()}
        gate = replace(result.gate, fail_on=self.fail_on or result.gate.fail_on)
        return replace(result.without_samples() if self.no_images else result, sign_off=SignOff(**signed), gate=gate)

    def write_formats(self, results: Sequence[Result], several: bool) -> None:
        """Everything but the report of each model."""
        if several and self.output:
            links = [self.report_path(n, result.model.path).name for n, result in enumerate(results)]
            write_text(self.output, index_page(results, links), outputs.HTML)
        if self.json_path:
            write_json(self.json_path, [result.to_dict() for result in results] if several else results[0].to_dict())
        if self.sarif:
            write_json(self.sarif, sarif.sarif(results), outputs.SARIF)
        if self.cyclonedx:
            write_json(self.cyclonedx, cyclonedx.cyclonedx(results), outputs.CYCLONEDX)
        if self.junit:
            write_text(self.junit, junit.junit(results), outputs.JUNIT)
        if self.markdown:
            write_text(self.markdown, markdown.markdown(results), outputs.MARKDOWN)


def numbered_name(number: int, model: str) -> str:
    """For the files of one model among several."""
    return f"{number + 1}-{re.sub(r'[^A-Za-z0-9_]+', '-', Path(short_name(model)).stem)[:60]}"


def beside(report: Path, ending: str) -> Path:
    """A report sent to /dev/null or a pipe has no folder beside it, so the working folder serves."""
    place = report if report.is_file() or not report.exists() else Path(report.name)
    return place.with_name(place.stem + ending)
