"""Backdoors that are wired into an ONNX graph, which give no gradient until they fire."""

from auditor.checks.context import Context
from auditor.core.rates import Rate
from auditor.core.results import CheckResult, Finding
from auditor.models.onnx.gates import find_gates
from auditor.models.onnx.network import OnnxNetwork


def run(context: Context) -> CheckResult:
    model = context.subject.model
    network = model.network
    if not isinstance(network, OnnxNetwork):
        return CheckResult("skipped", "A PyTorch model's wiring is in its code, which was not inspected.")
    if not network.runs_in_torch:
        return CheckResult("failed", f"The graph could not be taken apart, because {network.no_gradient}.")
    context.progress("inspecting the graph")
    findings = tuple(
        Finding(
            kind="graph_gate",
            check="graph",
            target=gate.target,
            source=None,
            attack=Rate(gate.hits, gate.total),
            score=1.0 if gate.silent else 0.5,
            proven=gate.silent,
            description=f"a hidden side path in the graph, when forced at {gate.forced},",
            nodes=gate.nodes,
        )
        for gate in find_gates(model, network, context.subject.clean.inputs)
    )
    if findings:
        return CheckResult(
            "flagged",
            "A side path from the input takes over the prediction when it is forced.",
            findings[0].target,
            findings=findings,
        )
    return CheckResult("passed", f"None of the graph's {len(network.graph.nodes)} nodes forms a hidden gate.")
