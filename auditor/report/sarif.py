"""SARIF 2.1.0, for code-scanning dashboards."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from importlib import metadata
from typing import Any
from urllib.parse import quote

from auditor.core.exits import BAD_INPUT, INCONCLUSIVE
from auditor.core.results import Result
from auditor.report.gate import exit_code
from auditor.report.sharing import findings_of, model_name, waivers_of, why

_RULES = {
    "backdoored": ("error", "A trigger or a graph gate lets its owner choose the model's answer", "9.0"),
    "suspicious": ("warning", "The model behaves in a way that clean models rarely do", "6.0"),
    "inconclusive": ("error", "The audit could not judge the model, which is not a pass", "4.0"),
}


def sarif(results: Sequence[Result]) -> dict[str, Any]:
    rules = [
        {
            "id": name,
            "shortDescription": {"text": text},
            "fullDescription": {"text": f"{text}."},
            "help": {"text": "The HTML report has the evidence, and says what to do next."},
            "defaultConfiguration": {"level": level},
            "properties": {"tags": ["security"], "security-severity": severity},
        }
        for name, (level, text, severity) in _RULES.items()
    ]
    run = {
        "tool": {"driver": {"name": "bdaudit", "version": metadata.version("bdaudit"), "rules": rules}},
        "invocations": list(map(_invocation, results)),
        "results": [entry for result in results for entry in _entries(result)],
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _invocation(result: Result) -> dict[str, Any]:
    """GitHub opens an alert for every result, suppressed or not. So a waived finding is a note here, and no result."""
    waived = [finding.summary for finding in findings_of(result) if finding.is_waived]
    note = {"level": "note", "message": _message(" ".join([*waived, *waivers_of(result)])), "locations": _place(result)}
    return {
        "executionSuccessful": bool(result.verdict),
        "commandLine": getattr(result, "settings", "bdaudit scan"),
        "toolExecutionNotifications": [note] if waivers_of(result) else [],
    }


def _entries(result: Result) -> list[dict[str, Any]]:
    entries, seen = [], Counter[str]()
    for finding in findings_of(result):
        seen[finding.id] += 1  # two gates of one graph may share an id
        if not finding.is_waived:
            rule = "backdoored" if finding.proven else "suspicious"
            facts = {name: getattr(finding, name) for name in ("id", "kind", "target", "source", "asr")}
            entries.append(_entry(result, rule, finding.id, finding.summary, seen[finding.id]) | {"properties": facts})
    if exit_code(result) in (BAD_INPUT, INCONCLUSIVE):
        entries.append(_entry(result, "inconclusive", "inconclusive", " ".join(why(result))))
    return entries


def _entry(result: Result, rule: str, name: str, message: str, occurrence: int = 1) -> dict[str, Any]:
    identity = f"{getattr(result.model, 'fingerprint', _uri(result))}:{name}"
    # GitHub tells alerts apart by this one alone. Left out, it is a hash of the file's first line, the same for all.
    line_hash = f"{hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]}:{occurrence}"
    return {
        "ruleId": rule,
        "level": _RULES[rule][0],
        "message": _message(message),
        "locations": _place(result),
        "partialFingerprints": {"bdaudit/v1": identity, "primaryLocationLineHash": line_hash},
    }


def _message(text: str) -> dict[str, str]:
    """Even in plain text, SARIF reads brackets as links and braces as placeholders."""
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", text).replace("{", "{{").replace("}", "}}")}


def _place(result: Result) -> list[dict[str, Any]]:
    return [{"physicalLocation": {"artifactLocation": {"uri": _uri(result)}, "region": {"startLine": 1}}}]


def _uri(result: Result) -> str:
    return quote(model_name(result).replace("://", "/"), errors="backslashreplace")
