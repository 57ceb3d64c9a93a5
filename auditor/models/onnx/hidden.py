"""The hidden layers of an ONNX graph."""

from collections.abc import Sequence

from auditor.models.network import Layer
from auditor.models.onnx.graph import Graph

_ENOUGH_EXPOSED = 4


def hidden_layers(graph: Graph, output: str, exposed: Sequence[str], takes_text: bool) -> list[Layer]:
    """The `exposed` outputs, if there are enough of them; otherwise those and every weighted node's input."""
    trunk = [node for node in graph.upstream([output], live_only=True) if node.outputs[0] not in graph.in_branch]
    weighted = [node for node in trunk if graph.is_weighted(node)]
    found = {node.inputs[0]: Layer(node.inputs[0], graph.is_dense(node)) for node in weighted[not takes_text :]}
    before_head = {name for node in graph.upstream(found, live_only=True) for name in node.outputs}
    names = [_through_identity(graph, name) for name in exposed]
    chosen = {name: found.get(name) or layer_at(graph, name) for name in names if name in before_head}
    layers = chosen | dict(list(found.items())[-1:]) if len(chosen) >= _ENOUGH_EXPOSED else found | chosen
    return [layers[name] for node in trunk for name in node.outputs if name in layers]


def layer_at(graph: Graph, name: str) -> Layer:
    weighted = [node for node in graph.upstream([name], live_only=True) if graph.is_weighted(node)]
    return Layer(name, bool(weighted) and graph.is_dense(weighted[-1]))


def _through_identity(graph: Graph, name: str) -> str:
    while (node := graph.producer.get(name)) and node.op == "Identity":
        name = node.inputs[0]
    return name
