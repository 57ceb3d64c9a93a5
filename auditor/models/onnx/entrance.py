"""The resizing and cropping that an ONNX graph does before its first layer."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from auditor.models.onnx.graph import Graph
from auditor.models.onnx.ops import OPERATORS, Node
from auditor.models.onnx.ops.spatial import kernel_of, resize_plan
from auditor.models.resampling import Crop, Pool, Resampling, Resize, Size, numbered_pixels

_RESIZES = {"Resize", "Upsample"}
_POOLS = {"AveragePool", "MaxPool"}
_CROPS = {"Slice", "Crop", "CenterCropPad"}
RESAMPLERS = _RESIZES | _POOLS | _CROPS

Values = Callable[[Size, Sequence[str]], list[Tensor]]  # of the graph, for one image of this size


def resampling_nodes(graph: Graph, entrance: Sequence[str]) -> list[Node]:
    nodes = [graph.producer[name] for name in entrance if name in graph.producer]
    return [node for node in nodes if node.op in RESAMPLERS]


def observed_steps(nodes: Sequence[Node], values: Values, size: Size) -> dict[str, Resampling]:
    """What those of `nodes` that change an image of this size do to it, by their output."""
    names = list(dict.fromkeys(name for node in nodes for name in (*node.inputs, node.outputs[0]) if name))
    known = dict(zip(names, values(size, names), strict=True))
    steps = {node.outputs[0]: _step(node, [known.get(name) for name in node.inputs], known) for node in nodes}
    return {name: step for name, step in steps.items() if step}


def _step(node: Node, inputs: list[Tensor | None], known: dict[str, Tensor]) -> Resampling | None:
    before, after = known[node.inputs[0]], known[node.outputs[0]]
    if before.dim() != 4:
        return None
    channels_last = before.shape[1] not in (1, 3)
    rows, columns = (1, 2) if channels_last else (2, 3)
    size, source = (after.shape[rows], after.shape[columns]), (before.shape[rows], before.shape[columns])
    if size == source or not after.numel():
        return None
    if node.op in _POOLS:
        return Pool(size, largest=node.op == "MaxPool")
    if node.op in _RESIZES:
        scales = {axis % 4: scale for axis, _, scale in resize_plan(node, before, *inputs[1:])}
        stated = scales.get(rows, 1.0), scales.get(columns, 1.0)
        implied = size[0] / source[0], size[1] / source[1]
        return Resize(size, kernel_of(node), None if stated == implied else stated)
    numbered = numbered_pixels((1, before.shape[3 if channels_last else 1], *source))
    picked = OPERATORS[node.op](node, numbered.movedim(1, 3) if channels_last else numbered, *inputs[1:])
    assert isinstance(picked, torch.Tensor)
    return Crop.observed(picked.movedim(3, 1) if channels_last else picked, source)
