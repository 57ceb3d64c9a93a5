"""What must not travel with a result: folder names always, and samples on request."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from auditor.core.files import short_name, without_folders

Data = Mapping[str, Any]


def model_name(result: Data) -> str:
    """Its path within the working folder, which is how a CI system knows it; else its bare name."""
    path = Path(result["model"]["path"]).absolute()
    inside = path.is_relative_to(Path.cwd()) and ".." not in path.parts and Path.cwd() not in Path.home().parents
    if inside and path != Path.cwd() and "://" not in result["model"]["path"]:
        return path.relative_to(Path.cwd()).as_posix()
    return short_name(result["model"]["path"])


def why(result: Data) -> list[str]:
    return result["reasons"] if result["verdict"] else [f"Not scanned: {without_folders(result['error'])}"]


def without_samples(result: Data) -> dict[str, Any]:
    if not result["verdict"]:
        return dict(result)
    return {**result, "findings": [finding | {"examples": []} for finding in result["findings"]]}
