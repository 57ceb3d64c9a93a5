"""Writes the folder. It works from a result alone, so a cached one serves too."""

import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from typing import Any

from auditor.core.files import short_name
from auditor.core.outputs import atomic_folder, make_folder, require_replaceable
from auditor.core.results import AuditResult, Finding
from auditor.handover import images, texts
from auditor.handover.readme import readme
from auditor.triggers import Trigger

_VERSION = 1
_WRITERS: dict[str, Any] = {"image": images.write, "text": texts.write}


def write_evidence(result: AuditResult, folder: str | os.PathLike[str], images: bool = True) -> None:
    """Without `images`, none of your samples go into it. Only a folder that is as bdaudit left it is replaced."""
    write_folders({".": result if images else result.without_samples()}, Path(folder), [Path(result.model.path)])


def write_folders(results: Mapping[str, AuditResult], folder: Path, inputs: Collection[Path]) -> None:
    """Each result goes into the subfolder of its name."""
    require_replaceable(folder, inputs)
    with atomic_folder(folder) as scratch:
        for name, result in results.items():
            _write(result, make_folder(scratch / name))


def _write(result: AuditResult, folder: Path) -> None:
    inputs = result.inputs
    manifest = {
        "version": _VERSION,
        "model": {"name": short_name(result.model.path), "sha256": result.model.sha256, "files": result.model.files},
        "verdict": result.verdict,
        "date": result.run.date,
        "medium": inputs.medium,
        "task": inputs.task,
        "outputs": inputs.classes,
        "preprocessing": dict(inputs.preprocessing),
        "findings": [_finding(finding, number, result, folder) for number, finding in enumerate(result.findings, 1)],
    }
    (folder / "evidence.json").write_text(json.dumps(manifest, indent=1) + "\n")
    (folder / "README.txt").write_text(readme(manifest), encoding="utf-8", errors="backslashreplace")
    (folder / "reproduce.py").write_bytes((resources.files(__package__) / "reproduce.py").read_bytes())


def _finding(finding: Finding, number: int, result: AuditResult, folder: Path) -> dict[str, Any]:
    entry = {"id": finding.id, "summary": finding.summary, "asr": asdict(finding.asr_counts), "nodes": finding.nodes}
    if not finding.trigger:
        return entry
    # An id may hold a name from the model's files.
    own = make_folder(folder / f"{number}-{re.sub(r'[^A-Za-z0-9_-]+', '-', finding.id)[:60]}")
    (own / "trigger.npz").write_bytes(finding.trigger.to_bytes())
    trigger = Trigger.load(own / "trigger.npz")
    written = _WRITERS[result.inputs.medium](trigger, finding.examples, result.inputs.preprocessing, own)
    return entry | {"folder": own.name, "goals": trigger.goals, **written}
