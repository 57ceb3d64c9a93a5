"""What a model's card or adapter claims that it was made from. That is the supplier's word, and is never fetched."""

import re
from pathlib import Path

from auditor.models.settings import ADAPTER_CONFIG, CARD, read_settings

_FRONT_MATTER_BYTES = 2**16
_BASE = re.compile(r"^base_model:[ \t]*(?:\r?\n[ \t]*-[ \t]*|\[)?[\"']?([\w./-]{1,200})", re.MULTILINE)


def claimed_base(folder: Path) -> str | None:
    stated = read_settings(folder / ADAPTER_CONFIG).get("base_model_name_or_path")
    if isinstance(stated, str) and stated:
        return stated[:200]
    if not (folder / CARD).is_file():
        return None
    with (folder / CARD).open("rb") as file:
        before, *parts = file.read(_FRONT_MATTER_BYTES).decode("utf-8-sig", "replace").split("---", 2)
    found = _BASE.search(parts[0]) if parts and not before.strip() else None
    return found[1] if found and found[1] != "null" else None
