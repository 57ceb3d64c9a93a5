"""An ONNX graph as a Flow."""

from torch import Tensor

from auditor.models.flow import Flow, Role, Step
from auditor.models.onnx.graph import CHOICE, Graph
from auditor.models.onnx.ops import Node
from auditor.models.onnx.weights import origin

_OPERATORS = {
    Role.KEEPS: "Identity Cast CastLike Reshape Flatten Squeeze Unsqueeze Dropout QuantizeLinear DequantizeLinear "
    "ReorderOutput",
    Role.SHIFTS: "Transpose Slice Split Gather GatherElements ScatterND Pad Tile Expand Neg BatchNormalization",
    Role.SOFTMAX: "Softmax LogSoftmax",
    Role.SIGMOID: "Sigmoid",
    Role.EXP: "Exp",
    Role.LOG: "Log",
    Role.RELU: "Relu",
    Role.POOL: "GlobalAveragePool GlobalMaxPool AveragePool MaxPool ReduceMean ReduceMax ReduceSum",
    Role.SUM: "Add Sub Sum Mean",
    Role.PRODUCT: "Mul",
    Role.RATIO: "Div",
    Role.JOIN: f"Concat Where {CHOICE}",
    Role.DENSE: "Einsum MatMul Gemm LinearClassifier",
}
_ROLES = {name: role for role, names in _OPERATORS.items() for name in names.split()}
_READS_ONLY_A_SHAPE = ("Shape", "Size")


def flow_of(graph: Graph) -> Flow:
    flow = Flow(graph.input)
    for node in graph.nodes:
        inputs = tuple(name for name in (node.inputs[:1] if node.op == "CastLike" else node.inputs) if name in flow)
        if not inputs or node.op in _READS_ONLY_A_SHAPE:
            continue
        step = Step(_role(graph, node, inputs), inputs, _pointwise_width(graph, node))
        if activation := node.get("activation"):  # onnxruntime fused the two
            flow.steps[f"{node.outputs[0]}/linear"] = step
            step = Step(Role.RELU if activation == "Relu" else Role.OTHER, (f"{node.outputs[0]}/linear",))
        # A quantiser's range only says how to read its first output.
        for name in node.outputs[:1] if node.op == "DynamicQuantizeLinear" else filter(None, node.outputs):
            flow.steps[name] = step
    return flow


def _role(graph: Graph, node: Node, inputs: tuple[str, ...]) -> Role:
    if graph.is_weighted(node):
        return Role.DENSE if graph.is_dense(node) else Role.CONVOLUTION
    role = _ROLES.get(node.op.rpartition(".")[2].removeprefix("QLinear"), Role.OTHER)
    if len(inputs) > 1:
        merges = role in (Role.SUM, Role.PRODUCT, Role.RATIO, Role.JOIN, Role.SHIFTS)
        return role if merges else Role.JOIN if node.op == "Max" else Role.OTHER
    if role is Role.RATIO and node.inputs[0] not in inputs:
        return Role.OTHER
    if role in (Role.PRODUCT, Role.RATIO):
        factors = [_constant(graph, name) for name in node.inputs if name not in inputs]
        is_positive = all(factor is not None and factor.numel() == 1 and factor > 0 for factor in factors)
        return Role.KEEPS if is_positive else Role.SHIFTS
    return Role.SHIFTS if role in (Role.SUM, Role.JOIN) else role


def _pointwise_width(graph: Graph, node: Node) -> int | None:
    kernel = _constant(graph, graph.weights_of(node)) if graph.is_weighted(node) else None
    return len(kernel) if kernel is not None and kernel.shape[2:] == (1, 1) else None


def _constant(graph: Graph, name: str) -> Tensor | None:
    name = origin(graph, name)
    value = graph.producer[name].get("value") if name in graph.producer else graph.constants.get(name)
    return value if isinstance(value, Tensor) else None
