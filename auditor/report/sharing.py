"""How a result is named and explained in formats that travel. They hold no folder names."""

from collections.abc import Sequence
from pathlib import Path

from auditor.core.errors import without_folders
from auditor.core.files import short_name
from auditor.core.results import AuditResult, Finding, Result


def model_name(result: Result) -> str:
    """Its path within the working folder, which is how a CI system knows it; else its bare name."""
    path = Path(result.model.path).absolute()
    inside = path.is_relative_to(Path.cwd()) and ".." not in path.parts and Path.cwd() not in Path.home().parents
    if inside and path != Path.cwd() and "://" not in result.model.path:
        return path.relative_to(Path.cwd()).as_posix()
    return short_name(result.model.path)


def why(result: Result) -> Sequence[str]:
    return result.reasons if isinstance(result, AuditResult) else [f"Not scanned: {without_folders(result.error)}"]


def findings_of(result: Result) -> Sequence[Finding]:
    return result.findings if isinstance(result, AuditResult) else ()


def waivers_of(result: Result) -> list[str]:
    """One sentence for each waiver, in force or expired."""
    return [
        f"Finding {finding.id} {'is waived until' if waiver.active else 'had a waiver that expired on'} "
        f"{waiver.expires}: {waiver.reason}"
        for finding in findings_of(result)
        if (waiver := finding.waiver)
    ]
