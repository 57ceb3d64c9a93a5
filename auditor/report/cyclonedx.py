"""A CycloneDX 1.6 bill of materials, with a model card for each model."""

from collections.abc import Sequence
from importlib import metadata
from typing import Any

from auditor.report.sharing import Data, model_name, why
from auditor.report.waivers import is_waived


def cyclonedx(results: Sequence[Data]) -> dict[str, Any]:
    tool = {"type": "application", "name": "bdaudit", "version": metadata.version("bdaudit")}
    numbered = {f"model-{number}": result for number, result in enumerate(results, 1)}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"tools": {"components": [tool]}},
        "components": [_component(reference, result) for reference, result in numbered.items()],
        "vulnerabilities": [
            _vulnerability(reference, finding)
            for reference, result in numbered.items()
            for finding in result.get("findings", ())
        ],
    }


def _component(reference: str, result: Data) -> dict[str, Any]:
    facts = {"verdict": result["verdict"] or "not_scanned", "reasons": " ".join(why(result))}
    component: dict[str, Any] = {"type": "machine-learning-model", "bom-ref": reference, "name": model_name(result)}
    if result["verdict"]:
        model, counts = result["model"], result["replay"]["counts"] if result["replay"] else {}
        rates = {"accuracy": result["clean_accuracy_counts"]}
        rates |= {"attack success rate": counts["asr"], "robust accuracy": counts["r_acc"]} if counts else {}
        facts |= {"fingerprint": model["fingerprint"], "preset": result["run"]["preset"], "date": result["run"]["date"]}
        component["hashes"] = [{"alg": "SHA-256", "content": model["sha256"]}]
        metrics = [_metric(name, rate) for name, rate in rates.items() if rate["total"]]
        component["modelCard"] = {"quantitativeAnalysis": {"performanceMetrics": metrics}}
        component |= {"version": model["commit"]} if model["commit"] else {}
        component |= {"supplier": {"name": name}} if (name := result["sign_off"]["supplier"]) else {}
    return component | {"properties": [{"name": f"bdaudit:{name}", "value": value} for name, value in facts.items()]}


def _metric(name: str, rate: Data) -> dict[str, Any]:
    low, high = (f"{bound:.4f}" for bound in rate["interval"])
    value = f"{rate['hits'] / rate['total']:.4f}"
    return {"type": name, "value": value, "confidenceInterval": {"lowerBound": low, "upperBound": high}}


def _vulnerability(reference: str, finding: Data) -> dict[str, Any]:
    analysis: dict[str, Any] = {"state": "exploitable" if finding["proven"] else "in_triage"}
    if is_waived(finding):
        analysis |= {"response": ["will_not_fix"], "detail": finding["waiver"]["reason"]}
    return {
        "id": finding["id"],
        "description": finding["summary"],
        "analysis": analysis,
        "affects": [{"ref": reference}],
    }
