"""Working copies of an ONNX model, in the plain form that the audit runs. The file's own graph is what is saved."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from auditor.core.errors import InputError
from auditor.models.onnx.file import captured
from auditor.models.onnx.signature import ModelInput, fed_inputs

_FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE, TensorProto.UNDEFINED}
_PICKS_LABELS = {"ZipMap", "TopK", "ArgMax"}
_NAMES_LABELS = {"ArrayFeatureExtractor", "Gather", "LabelEncoder", "CategoryMapper"}  # from their last input
_HANDS_ON = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_QUANTISED_SQUASHES = {"QLinearSoftmax": "Softmax", "QLinearSigmoid": "Sigmoid"}
_IMAGES = "bdaudit/images"


def with_score_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """Outputs that only pick or name labels give way to the scores that they read, and a dual encoder's text tower
    is left out.
    """
    producers = {name: node for node in model.graph.node for name in node.output}
    outputs = list(model.graph.output)
    if {"pixel_values", "input_ids"} <= {value.name for value in fed_inputs(model)}:
        outputs = [value for value in outputs if value.name == "image_embeds"] or outputs
    scores: dict[str, onnx.ValueInfoProto] = {}
    for value in outputs:
        if name := _scores_behind(value.name, producers):
            scores.setdefault(name, onnx.ValueInfoProto(name=name))
        elif value.type.tensor_type.elem_type in _FLOATS and not value.type.HasField("sequence_type"):
            scores[value.name] = value
    if not scores:
        raise InputError("the model gives labels but no scores: export it with its logits or probabilities")
    return model if list(scores.values()) == list(model.graph.output) else _pruned(model, list(scores.values()))


def mapped_class_names(model: onnx.ModelProto) -> tuple[str, ...] | None:
    """The keys under which a ZipMap gives the scores."""
    attributes = (attribute for node in model.graph.node if node.op_type == "ZipMap" for attribute in node.attribute)
    labels = next((attribute.strings for attribute in attributes if attribute.strings), ())
    return tuple(label.decode(errors="replace") for label in labels) or None


def with_logits_exposed(model: onnx.ModelProto) -> onnx.ModelProto:
    """A softmax or sigmoid that onnxruntime fused with its neighbours is taken apart, to be looked through."""
    parts = [_taken_apart(node) for node in model.graph.node]
    if all(len(nodes) == 1 for nodes in parts):
        return model
    working = _copy(model)
    del working.graph.node[:]
    working.graph.node.extend(node for nodes in parts for node in nodes)
    return working


def with_four_axes(model: onnx.ModelProto, found: ModelInput) -> onnx.ModelProto:
    """Takes a batch of images, and reshapes it to the flat or unbatched input that the model has."""
    assert found.reshape is not None
    working = _copy(model)
    value = next(value for value in working.graph.input if value.name == found.name)
    value.CopyFrom(helper.make_tensor_value_info(_IMAGES, value.type.tensor_type.elem_type, [None] * 4))
    constant = onnx.numpy_helper.from_array(np.array(found.reshape or [0], np.int64))
    first = [helper.make_node("Constant", [], [f"{_IMAGES}/shape"], value=constant)]
    if found.reshape:
        first.append(helper.make_node("Reshape", [_IMAGES, f"{_IMAGES}/shape"], [found.name]))
    else:
        first[0].attribute[0].t.ClearField("dims")  # the index of the one image
        first.append(helper.make_node("Gather", [_IMAGES, f"{_IMAGES}/shape"], [found.name]))
    for node in reversed(first):
        working.graph.node.insert(0, node)
    return working


def without_nodes(model: onnx.ModelProto, outputs: Collection[str]) -> onnx.ModelProto:
    """The nodes that make `outputs` hand on their input instead, and the model takes images of any size."""
    working = _copy(model)
    for node in working.graph.node:
        if node.output and node.output[0] in outputs:
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output[:1], node.name))
    for side in fed_inputs(working)[0].type.tensor_type.shape.dim[1:]:
        side.Clear()
    del working.graph.value_info[:]
    return working


def _scores_behind(name: str, producers: dict[str, onnx.NodeProto]) -> str | None:
    for _ in producers:  # the graph may have a cycle
        node = producers.get(name)
        if node is None or not node.input:
            break
        if node.op_type in _PICKS_LABELS:
            return str(node.input[0])
        if node.op_type not in _HANDS_ON | _NAMES_LABELS:
            break
        name = node.input[-1 if node.op_type in _NAMES_LABELS else 0]
        if node.op_type == "Gather" and _is_computed(node.input[0], producers):
            break  # it picks among features, and not among names
    return None


def _is_computed(name: str, producers: dict[str, onnx.NodeProto]) -> bool:
    return name in producers and producers[name].op_type != "Constant"


def _pruned(model: onnx.ModelProto, outputs: Sequence[onnx.ValueInfoProto]) -> onnx.ModelProto:
    producers = {name: node for node in model.graph.node for name in node.output if name}
    needed, waiting = set(), [value.name for value in outputs]
    while waiting:
        name = waiting.pop()
        if name not in needed and name in producers:
            waiting += [*producers[name].input, *captured(producers[name])]
        needed.add(name)
    graph = helper.make_graph(
        [node for node in model.graph.node if needed.intersection(filter(None, node.output))],
        model.graph.name or "scores",
        [value for value in model.graph.input if value.name in needed],
        outputs,
        [tensor for tensor in model.graph.initializer if tensor.name in needed],
        sparse_initializer=model.graph.sparse_initializer,
    )
    return onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, metadata_props=model.metadata_props, graph=graph
    )


def _taken_apart(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    attributes = {attribute.name: attribute for attribute in node.attribute}
    fuses_sigmoid = "activation" in attributes and attributes["activation"].s == b"Sigmoid"
    if node.op_type in ("FusedGemm", "FusedConv") and fuses_sigmoid and node.output and not any(node.input[3:]):
        plain = helper.make_node(node.op_type.removeprefix("Fused"), node.input[:3], [f"{node.output[0]}/logits"])
        plain.attribute.extend(value for name, value in attributes.items() if not name.startswith("activation"))
        return [plain, helper.make_node("Sigmoid", plain.output, node.output)]
    if node.op_type in _QUANTISED_SQUASHES and node.output:
        logits, shares = f"{node.output[0]}/logits", f"{node.output[0]}/shares"
        squash = helper.make_node(_QUANTISED_SQUASHES[node.op_type], [logits], [shares])
        squash.attribute.extend(value for name, value in attributes.items() if name == "axis")
        return [
            helper.make_node("DequantizeLinear", node.input[:3], [logits]),
            squash,
            helper.make_node("QuantizeLinear", [shares, *node.input[3:]], node.output),
        ]
    return [node]


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    working = onnx.ModelProto()
    working.CopyFrom(model)
    return working
