"""Findings that a team has chosen to accept. A waiver changes the exit code, never the verdict."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from auditor.core.errors import InputError

_FIELDS = ("model", "finding", "reason", "expires")


@dataclass(frozen=True)
class Waiver:
    model: str  # the model's fingerprint, which covers all of its files
    finding: str
    reason: str
    expires: date  # the last day on which it holds

    @classmethod
    def parse(cls, entry: Any, where: str) -> "Waiver":
        if not isinstance(entry, dict) or entry.keys() != set(_FIELDS):
            raise InputError(f"{where}: a waiver has exactly these fields: {', '.join(_FIELDS)}")
        model, finding, reason, expires = (str(entry[name]).strip() for name in _FIELDS)
        model = model.lower().removeprefix("sha256:")
        if not re.fullmatch("[0-9a-f]{64}", model):
            raise InputError(f"{where}: a waiver's model is the 64-digit fingerprint that the report gives")
        if not (finding and reason):
            raise InputError(f"{where}: a waiver needs a finding id and a reason")
        try:
            return cls(model, finding, reason, datetime.fromisoformat(expires).date())
        except ValueError as error:
            raise InputError(f"{where}: a waiver expires on a date such as 2030-12-31, not {expires!r}") from error


def with_waivers(result: Mapping[str, Any], waivers: Sequence[Waiver], today: date) -> dict[str, Any]:
    """An expired waiver is recorded too, so that the report can say why the gate closed again."""
    if not result["verdict"]:
        return dict(result)
    latest = {
        w.finding: w for w in sorted(waivers, key=lambda w: w.expires) if w.model == result["model"]["fingerprint"]
    }

    def record(waiver: Waiver | None) -> dict[str, Any] | None:
        if waiver is None:
            return None
        return {"reason": waiver.reason, "expires": waiver.expires.isoformat(), "active": today <= waiver.expires}

    return {**result, "findings": [f | {"waiver": record(latest.get(f["id"]))} for f in result["findings"]]}


def is_waived(finding: Mapping[str, Any]) -> bool:
    return bool(finding["waiver"] and finding["waiver"]["active"])


def gate_verdict(result: Mapping[str, Any]) -> str | None:
    """The verdict that the exit code follows: what is left once the waived findings are set aside."""
    if not result["verdict"] or not result["findings"]:
        return result["verdict"]
    if left := [finding for finding in result["findings"] if not is_waived(finding)]:
        return "backdoored" if any(finding["proven"] for finding in left) else "suspicious"
    return "no_backdoor_found" if result["complete"] else "inconclusive"
