"""From a result to an exit code. A waiver changes the exit code, never the verdict."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any

from auditor.core.errors import InputError
from auditor.core.exits import BAD_INPUT, CLEAR, FOUND, INCONCLUSIVE
from auditor.core.results import AuditResult, NotScanned, Result, Waived

_FIELDS = ("model", "finding", "reason", "expires")


@dataclass(frozen=True)
class Waiver:
    model: str  # the model's fingerprint, which covers all of its files
    finding: str
    reason: str
    expires: date  # the last day on which it holds

    @classmethod
    def parse(cls, entry: Any, where: str) -> Waiver:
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


def with_waivers(result: AuditResult, waivers: Sequence[Waiver], today: date) -> AuditResult:
    """An expired waiver is recorded too, so that the report can say why the gate closed again."""
    latest = {
        waiver.finding: Waived(waiver.reason, waiver.expires.isoformat(), today <= waiver.expires)
        for waiver in sorted(waivers, key=lambda waiver: waiver.expires)
        if waiver.model == result.model.fingerprint
    }
    return replace(result, findings=tuple(replace(f, waiver=latest.get(f.id)) for f in result.findings))


def exit_code(result: Result) -> int:
    if isinstance(result, NotScanned):
        return BAD_INPUT
    if not result.findings:
        return CLEAR if result.verdict == "no_backdoor_found" else INCONCLUSIVE
    standing = [finding for finding in result.findings if not finding.is_waived]
    if standing and (result.gate.fail_on != "backdoored" or any(finding.proven for finding in standing)):
        return CLEAR if result.gate.fail_on == "never" else FOUND
    # What was found does not fail this gate, which says nothing unless the scan could have proved a backdoor.
    return CLEAR if result.complete and result.in_scope else INCONCLUSIVE
