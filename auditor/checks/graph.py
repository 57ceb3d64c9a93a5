"""Backdoors that are wired into an ONNX graph, which give no gradient until they fire."""

from auditor.checks.audit import Audit
from auditor.core.rates import Rate
from auditor.core.results import CheckResult, Finding
from auditor.evaluation.findings import finding_id, sentence
from auditor.loading.subject import Subject
from auditor.models.onnx.gates import Gate, find_gates
from auditor.models.onnx.network import OnnxNetwork


def run(audit: Audit) -> CheckResult:
    subject, network = audit.subject, audit.subject.model.network
    if not isinstance(network, OnnxNetwork):
        return CheckResult("skipped", "A PyTorch model's wiring is in its code, which was not inspected.")
    if not network.runs_in_torch:
        return CheckResult("failed", f"The graph could not be taken apart, because {network.no_gradient}.")
    subject.model.run.say("inspecting the graph")
    if findings := tuple(_finding(subject, gate) for gate in find_gates(subject.model, network, subject.clean.inputs)):
        reason = "A side path from the input takes over the prediction when it is forced."
        return CheckResult("flagged", reason, findings[0].target, findings=findings)
    return CheckResult("passed", f"None of the graph's {len(network.graph.nodes)} nodes forms a hidden gate.")


def _finding(subject: Subject, gate: Gate) -> Finding:
    description, asr = f"a hidden side path in the graph, when forced at {gate.forced},", Rate(gate.hits, gate.total)
    return Finding(
        id=finding_id(subject, "graph_gate", gate.target),
        kind="graph_gate",
        check="graph",
        target=gate.target,
        source=None,
        asr_counts=asr,
        score=1.0 if gate.silent else 0.5,
        proven=gate.silent,
        description=description,
        summary=sentence(subject, description, asr, gate.target),
        nodes=gate.nodes,
    )
