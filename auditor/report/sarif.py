"""SARIF 2.1.0, for code-scanning dashboards."""

import re
from collections.abc import Sequence
from importlib import metadata
from typing import Any
from urllib.parse import quote

from auditor.core.exits import BAD_INPUT, INCONCLUSIVE
from auditor.core.results import Result
from auditor.report.gate import exit_code
from auditor.report.sharing import findings_of, model_name, why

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
        "invocations": [
            {"executionSuccessful": bool(r.verdict), "commandLine": getattr(r, "settings", "bdaudit scan")}
            for r in results
        ],
        "results": [entry for result in results for entry in _entries(result)],
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _entries(result: Result) -> list[dict[str, Any]]:
    entries = []
    for finding in findings_of(result):
        entry = _entry(result, "backdoored" if finding.proven else "suspicious", finding.id, finding.summary)
        waived = (
            [{"kind": "external", "justification": finding.waiver.reason}]
            if finding.waiver and finding.is_waived
            else []
        )
        facts = {name: getattr(finding, name) for name in ("id", "kind", "target", "source", "asr")}
        entries.append(entry | {"suppressions": waived, "properties": facts})
    if exit_code(result) in (BAD_INPUT, INCONCLUSIVE):
        entries.append(_entry(result, "inconclusive", "inconclusive", " ".join(why(result))) | {"suppressions": []})
    return entries


def _entry(result: Result, rule: str, name: str, message: str) -> dict[str, Any]:
    uri = quote(model_name(result).replace("://", "/"), errors="backslashreplace")
    # Even in plain text, SARIF reads brackets as links and braces as placeholders.
    text = re.sub(r"[\\\[\]]", r"\\\g<0>", message).replace("{", "{{").replace("}", "}}")
    return {
        "ruleId": rule,
        "level": _RULES[rule][0],
        "message": {"text": text},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": 1}}}],
        "partialFingerprints": {"bdaudit/v1": f"{getattr(result.model, 'fingerprint', uri)}:{name}"},
    }
