"""An ONNX graph as one flat, sorted list of nodes, with the data flow that the rest of the package asks about."""

from collections.abc import Iterable
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import onnx
from torch import Tensor

from auditor.core.errors import InputError
from auditor.models.onnx.file import captured
from auditor.models.onnx.ops import OPERATORS, Node, Unsupported, to_tensor

CHOICE = "If"  # both branches are inlined; the node left behind takes (condition, then value, else value)
_SHAPE_ONLY = {"Shape", "Size"}
# The position of the weights.
_CONVOLUTIONS = {
    "Conv": 1, "ConvInteger": 1, "QLinearConv": 3, "com.microsoft.FusedConv": 1, "com.microsoft.nchwc.Conv": 1,
}  # fmt: skip
_DENSE = {
    "Gemm": 1, "MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3, "com.microsoft.QGemm": 3,
    "com.microsoft.FusedGemm": 1, "com.microsoft.FusedMatMul": 1, "com.microsoft.Attention": 1,
    "com.microsoft.QAttention": 1, "com.microsoft.DynamicQuantizeMatMul": 1, "com.microsoft.MatMulIntegerToFloat": 1,
}  # fmt: skip
WEIGHT_POSITIONS = _CONVOLUTIONS | _DENSE


class Graph:
    def __init__(self, model: onnx.ModelProto, input_name: str) -> None:
        self.input = input_name
        self.constants: dict[str, Tensor] = {}
        self.unsupported: set[str] = set()
        self.in_branch: set[str] = set()  # values that only one side of an If computes
        self._opsets = {entry.domain.removeprefix("ai.onnx"): entry.version for entry in model.opset_import}
        self.nodes = _sorted(self._flatten(model.graph, {}, ""))
        self.producer = {output: node for node in self.nodes for output in node.outputs if output}
        self.live = self.downstream(input_name)

    def downstream(self, *sources: str) -> set[str]:
        """The values that depend on what `sources` hold, and not just on their shapes."""
        reached = set(sources)
        for node in self.nodes:
            if node.op not in _SHAPE_ONLY and reached.intersection(
                node.inputs[:1] if node.op == "CastLike" else node.inputs
            ):
                reached.update(filter(None, node.outputs))
        return reached

    def upstream(self, values: Iterable[str], live_only: bool = False) -> list[Node]:
        """The nodes that `values` need, in running order."""
        needed, nodes = set(values), []
        for node in reversed(self.nodes):
            outputs = needed.intersection(filter(None, node.outputs))
            if outputs & self.live if live_only else outputs:
                nodes.append(node)
                needed.update(node.inputs)
        return nodes[::-1]

    def is_weighted(self, node: Node) -> bool:
        """Whether `node` applies fixed weights to a value that comes from the image."""
        weights = self.weights_of(node)
        return bool(weights) and node.inputs[0] in self.live and weights not in self.live

    @staticmethod
    def weights_of(node: Node) -> str:
        position = WEIGHT_POSITIONS.get(node.op, len(node.inputs))
        return node.inputs[position] if position < len(node.inputs) else ""

    @staticmethod
    def is_dense(node: Node) -> bool:
        return node.op in _DENSE

    def _flatten(self, graph: onnx.GraphProto, outer: dict[str, str], prefix: str) -> list[Node]:
        own = [tensor.name for tensor in graph.initializer] + [
            name for node in graph.node for name in node.output if name
        ]
        names = outer | {name: prefix + name for name in own} if prefix else outer
        for tensor in graph.initializer:
            self.constants[prefix + tensor.name] = self._read(tensor)
        nodes = []
        for index, proto in enumerate(graph.node):
            if not proto.output:
                raise ValueError(f"a {proto.op_type} node has no output")
            domain = proto.domain.removeprefix("ai.onnx")
            node = Node(
                op=f"{domain}.{proto.op_type}" if domain else proto.op_type,
                name=proto.name or f"{prefix}{proto.op_type}_{index}",
                inputs=tuple(names.get(name, name) for name in proto.input),
                outputs=tuple(names.get(name, name) for name in proto.output),
                opset=self._opsets.get(domain, 1),
            )
            if node.op == CHOICE:
                nodes += self._inline_branches(node, proto, names, f"{prefix}If_{index}")
            elif node.op in OPERATORS:
                nodes.append(
                    replace(
                        node,
                        attributes={a.name: self._read(onnx.helper.get_attribute_value(a)) for a in proto.attribute},
                    )
                )
            else:
                self.unsupported.add(node.op)
                nodes.append(
                    replace(node, inputs=node.inputs + tuple(names.get(name, name) for name in captured(proto)))
                )
        return nodes

    def _inline_branches(self, node: Node, proto: onnx.NodeProto, names: dict[str, str], prefix: str) -> list[Node]:
        nodes, results = [], []
        for side in ("then_branch", "else_branch"):
            branch = next(attribute.g for attribute in proto.attribute if attribute.name == side)
            inner = self._flatten(branch, names, f"{prefix}/{side}/")
            made = {output for step in inner for output in step.outputs}
            self.in_branch |= made
            local = {value.name: f"{prefix}/{side}/{value.name}" for value in branch.output}
            results.append(
                [own if own in made or own in self.constants else names.get(name, name) for name, own in local.items()]
            )
            nodes += inner
        choices = zip(node.outputs, *results, strict=True)
        return nodes + [replace(node, inputs=(node.inputs[0], a, b), outputs=(output,)) for output, a, b in choices]

    def _read(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        try:
            return to_tensor(value) if isinstance(value, onnx.TensorProto) else value
        except Unsupported as error:
            self.unsupported.add(str(error))
            return Tensor()


def _sorted(nodes: list[Node]) -> list[Node]:
    producer = {output: index for index, node in enumerate(nodes) for output in node.outputs if output}
    needs = {index: [producer[name] for name in node.inputs if name in producer] for index, node in enumerate(nodes)}
    if all(earlier < index for index, before in needs.items() for earlier in before):
        return nodes
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        raise InputError("the graph has a cycle, so it cannot run") from error
