"""What the folder holds of a text trigger."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from auditor.core.results import Example
from auditor.triggers import Insertion


def write(trigger: Insertion, examples: Sequence[Example], encoding: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Returns what the manifest says of it."""
    (folder / "trigger.txt").write_text(trigger.text + "\n", encoding="utf-8", errors="backslashreplace")
    shown = [{"clean": e.clean, "triggered": e.triggered, "before": e.before, "after": e.after} for e in examples]
    return {"trigger": trigger.text, "examples": shown}
