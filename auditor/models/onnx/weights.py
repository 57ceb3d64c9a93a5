"""Which tensors of an ONNX graph are its weights, and a copy of the file with new values for them."""

from collections.abc import Mapping

import numpy as np
import onnx
import torch
from torch import Tensor

from auditor.models.onnx.graph import WEIGHT_POSITIONS, Graph

# The inputs that hold an operator's learned values.
_SLOTS: dict[str, tuple[int, ...]] = {name: (position,) for name, position in WEIGHT_POSITIONS.items()} | {
    "Conv": (1, 2), "Gemm": (1, 2), "BatchNormalization": (1, 2), "LayerNormalization": (1, 2),
    "com.microsoft.FusedConv": (1, 2), "com.microsoft.nchwc.Conv": (1, 2), "com.microsoft.FusedGemm": (1, 2),
    "com.microsoft.Attention": (1, 2), "com.microsoft.SkipLayerNormalization": (2, 3),
    "com.microsoft.EmbedLayerNormalization": (2, 5, 6),
}  # fmt: skip
_REARRANGES = {"Identity", "Cast", "Transpose", "Reshape", "DequantizeLinear", "QuantizeLinear"}


def weight_names(model: onnx.ModelProto, graph: Graph) -> list[str]:
    """The stored tensors behind every convolution, dense layer, normalisation and embedding."""
    used = [
        name
        for node in graph.nodes
        if node.inputs and node.inputs[0] in graph.live
        for slot in _SLOTS.get(node.op, ())
        for name in node.inputs[slot : slot + 1]
    ]
    used += [node.inputs[0] for node in graph.nodes if node.op == "Gather" and node.inputs[1] in graph.live]
    stored = _stored(model)
    return [name for name in dict.fromkeys(origin(graph, name) for name in used) if name in stored]


def stored_weights(model: onnx.ModelProto, graph: Graph) -> dict[str, Tensor]:
    stored = _stored(model)
    arrays = {name: onnx.numpy_helper.to_array(stored[name]) for name in weight_names(model, graph)}
    return {
        name: torch.tensor(array.astype(np.int32 if np.issubdtype(array.dtype, np.integer) else np.float32))
        for name, array in arrays.items()
    }


def origin(graph: Graph, name: str) -> str:
    """The value that `name` is a converted or rearranged form of."""
    while (node := graph.producer.get(name)) and node.op in _REARRANGES and node.inputs:
        name = node.inputs[0]
    return name


def with_values(model: onnx.ModelProto, values: Mapping[str, Tensor]) -> onnx.ModelProto:
    """Each tensor keeps its type, so an int8 or fp16 model stays one."""
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    stored = _stored(changed)
    for name, value in values.items():
        array, dtype = value.numpy(force=True), onnx.helper.tensor_dtype_to_np_dtype(stored[name].data_type)
        if np.issubdtype(dtype, np.integer):
            array = array.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        stored[name].CopyFrom(onnx.numpy_helper.from_array(array.astype(dtype), stored[name].name))
    return changed


def _stored(model: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    constants = [node for node in model.graph.node if node.op_type == "Constant"]
    return {tensor.name: tensor for tensor in model.graph.initializer} | {
        node.output[0]: attribute.t for node in constants for attribute in node.attribute if attribute.HasField("t")
    }
