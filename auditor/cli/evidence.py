"""`scan --evidence`: checking its folder before the scan, and filling it after."""

from collections.abc import Collection, Sequence
from pathlib import Path

from auditor.cli.outputs import beside, numbered_name
from auditor.cli.terminal import show
from auditor.core.errors import InputError
from auditor.core.outputs import HTML, Kind, require_replaceable
from auditor.core.results import AuditResult, Result


def require_own_folder(
    folder: Path, files: Sequence[tuple[Path, Kind]], cache: Path | None, inputs: Collection[Path]
) -> None:
    """The folder is replaced whole, so nothing else may go into it. Nor may its triggered images join a sample set."""
    require_replaceable(folder, inputs)
    written = [path for path, _ in files] + ([cache] if cache else [])
    written += [beside(path, ending) for path, kind in files if kind is HTML for ending in (".triggers", ".unfinished")]
    if any(path.resolve().is_relative_to(folder.resolve()) for path in written):
        raise InputError(f"cannot write the folder {folder}: another output goes there")
    if any(path.is_dir() and folder.resolve().is_relative_to(path.resolve()) for path in inputs):
        raise InputError(f"cannot write the folder {folder}: it lies inside an input")


def write_evidence(results: Sequence[Result], several: bool, folder: Path, inputs: Collection[Path]) -> None:
    from auditor.handover.folder import write_folders

    scanned = {
        numbered_name(number, result.model.path) if several else ".": result
        for number, result in enumerate(results)
        if isinstance(result, AuditResult)
    }
    write_folders(scanned, folder, inputs)
    show(f"Evidence: {folder}")
