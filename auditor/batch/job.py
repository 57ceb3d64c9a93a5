"""One scan to run, and its result in a form that can cross processes and be stored."""

import base64
import json
from dataclasses import dataclass, replace
from typing import Any

from auditor.core.results import AuditResult, ModelPath, NotScanned, Result, read_result


@dataclass(frozen=True)
class Job:
    model: str
    settings: dict[str, Any]  # the keyword arguments of auditor.scan

    def failed(self, why: str) -> NotScanned:
        return NotScanned(model=ModelPath(self.model), error=why)


@dataclass(frozen=True)
class _TriggerFile:
    data: bytes

    def to_bytes(self) -> bytes:
        return self.data


def packed(result: Result) -> str:
    findings = result.findings if isinstance(result, AuditResult) else ()
    triggers = {f.id: base64.b64encode(f.trigger.to_bytes()).decode() for f in findings if f.trigger}
    return json.dumps({"result": result.to_dict(), "triggers": triggers})


def unpacked(text: str | bytes) -> Result:
    data = json.loads(text)
    result, files = (
        read_result(data["result"]),
        {n: _TriggerFile(base64.b64decode(t)) for n, t in data["triggers"].items()},
    )
    if isinstance(result, NotScanned):
        return result
    return replace(result, findings=tuple(replace(f, trigger=files.get(f.id)) for f in result.findings))
