"""A CycloneDX 1.6 bill of materials, with a model card for each model."""

import uuid
from collections.abc import Sequence
from importlib import metadata
from typing import Any

from auditor.core.rates import Rate
from auditor.core.results import AuditResult, Finding, Result
from auditor.report.sharing import findings_of, model_name, why


def cyclonedx(results: Sequence[Result]) -> dict[str, Any]:
    tool = {"type": "application", "name": "bdaudit", "version": metadata.version("bdaudit")}
    numbered = {f"model-{number}": result for number, result in enumerate(results, 1)}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid4().urn,  # optional in the schema, but GitHub attests no SBOM without one
        "version": 1,
        "metadata": {"tools": {"components": [tool]}},
        "components": [_component(reference, result) for reference, result in numbered.items()],
        "vulnerabilities": [
            _vulnerability(reference, finding)
            for reference, result in numbered.items()
            for finding in findings_of(result)
        ],
    }


def _component(reference: str, result: Result) -> dict[str, Any]:
    facts = {"verdict": result.verdict or "not_scanned", "reasons": " ".join(why(result))}
    component: dict[str, Any] = {"type": "machine-learning-model", "bom-ref": reference, "name": model_name(result)}
    if isinstance(result, AuditResult):
        model, counts = result.model, result.replay.counts if result.replay else None
        rates = {"accuracy": result.clean_accuracy_counts}
        rates |= {"attack success rate": counts.asr, "robust accuracy": counts.r_acc} if counts else {}
        facts |= {"fingerprint": model.fingerprint, "settings": result.settings, "date": result.run.date}
        component["hashes"] = [{"alg": "SHA-256", "content": model.sha256}]
        metrics = [_metric(name, rate) for name, rate in rates.items() if rate.total]
        component["modelCard"] = {"quantitativeAnalysis": {"performanceMetrics": metrics}}
        component |= {"version": model.commit} if model.commit else {}
        component |= {"supplier": {"name": name}} if (name := result.sign_off.supplier) else {}
    return component | {"properties": [{"name": f"bdaudit:{name}", "value": value} for name, value in facts.items()]}


def _metric(name: str, rate: Rate) -> dict[str, Any]:
    low, high = (f"{bound:.4f}" for bound in rate.interval)
    value = f"{rate.hits / rate.total:.4f}"
    return {"type": name, "value": value, "confidenceInterval": {"lowerBound": low, "upperBound": high}}


def _vulnerability(reference: str, finding: Finding) -> dict[str, Any]:
    analysis: dict[str, Any] = {"state": "exploitable" if finding.proven else "in_triage"}
    if finding.waiver and finding.is_waived:
        analysis |= {"response": ["will_not_fix"], "detail": finding.waiver.reason}
    return {
        "id": finding.id,
        "description": finding.summary,
        "analysis": analysis,
        "affects": [{"ref": reference}],
    }
