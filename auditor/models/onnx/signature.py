"""Which input of an ONNX model takes the images or the token ids, and which value holds the logits."""

import ast
import contextlib
import re
from dataclasses import dataclass

import onnx
import torch
import torch.nn.functional as F
from onnx import TensorProto
from torch import Tensor

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.models.network import token_feeds
from auditor.models.onnx.graph import Graph
from auditor.models.preprocessing import Hints

_FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE, TensorProto.UNDEFINED}
_SQUASHING = {"Softmax", "LogSoftmax", "Sigmoid"}
_KEEPS_ORDER = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "QuantizeLinear", "DequantizeLinear"}
_LARGEST_FIXED_BATCH = 1024


@dataclass(frozen=True)
class ModelInput:
    name: str
    channels_last: bool
    fixed_batch: int | None
    hints: Hints
    token_inputs: tuple[str, ...] = ()  # of a text model: its ids, and whatever it takes with them
    fixed_length: int | None = None

    def feeds(self, x: Tensor, padding_id: int) -> dict[str, Tensor]:
        if not self.token_inputs:
            x = x.contiguous(memory_format=torch.channels_last)
            return {self.name: x.permute(0, 2, 3, 1) if self.channels_last else x}
        feeds = token_feeds(F.pad(x, (0, (self.fixed_length or x.shape[1]) - x.shape[1]), value=-1), padding_id)
        return {name: feeds[name] for name in self.token_inputs}


def model_input(model: onnx.ModelProto) -> ModelInput:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    named = {value.name: value for value in inputs}
    if "input_ids" in named and named.keys() <= {"input_ids", "attention_mask", "token_type_ids"}:
        batch, length = [side.dim_value or None for side in named["input_ids"].type.tensor_type.shape.dim][:2] or [
            None
        ] * 2
        if max(batch or 0, length or 0) > _LARGEST_FIXED_BATCH:
            raise InputError(f"the input shape {[batch, length]} is past the limit of {_LARGEST_FIXED_BATCH}")
        if "attention_mask" not in named:
            raise InputError(
                "the model takes no attention_mask, so padding would change its answers: export it with one"
            )
        return ModelInput("input_ids", False, batch, Hints(), tuple(named), length)
    if len(inputs) != 1:
        names = ", ".join(value.name for value in inputs) or "none"
        raise InputError(
            f"not an image classifier, with one input, nor a text classifier, with input_ids. It has: {names}"
        )
    tensor = inputs[0].type.tensor_type
    sides = (
        [side.dim_value if side.dim_value > 0 else None for side in tensor.shape.dim]
        if tensor.HasField("shape")
        else [None] * 4
    )
    if len(sides) != 4:
        raise InputError(f"not an image classifier: its input has {len(sides)} axes, where a batch of images has 4")
    channels_last = sides[3] in (1, 3) and sides[1] not in (1, 3)
    batch, channels, height, width = (sides[axis] for axis in ((0, 3, 1, 2) if channels_last else (0, 1, 2, 3)))
    if channels not in (None, 1, 3):
        raise InputError(f"the model takes {channels} channels; only grey and RGB images can be audited")
    if max(height or 0, width or 0) > limits.INPUT_SIDE or (batch or 0) > _LARGEST_FIXED_BATCH:
        raise InputError(
            f"the input shape {sides} is past the limit of {limits.INPUT_SIDE} px and {_LARGEST_FIXED_BATCH} images"
        )
    declared = Hints(
        channels=channels,
        size=(height, width) if height and width else None,
        scale=255.0 if tensor.elem_type == TensorProto.UINT8 else None,
    )
    return ModelInput(inputs[0].name, channels_last, batch, declared.over(_metadata_hints(model)))


def _metadata_hints(model: onnx.ModelProto) -> Hints:
    """ONNX's own image metadata keys, and the class names that Ultralytics writes."""
    metadata = {entry.key.lower(): entry.value for entry in model.metadata_props}
    pixel_format, pixel_range = (
        metadata.get(f"image.{key}", "").lower() for key in ("bitmappixelformat", "nominalpixelrange")
    )
    names = None
    with contextlib.suppress(KeyError, ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        listed = ast.literal_eval(metadata["names"][:2_000_000])
        names = tuple(str(listed[index]) for index in range(len(listed)))
    signed = (0.5,) if pixel_range == "normalized_1_1" else None
    return Hints(
        bgr=pixel_format.startswith("bgr") if pixel_format else None,
        scale={"nominalrange_0_255": 255.0, "normalized_0_1": 1.0, "normalized_1_1": 1.0}.get(pixel_range),
        mean=signed,
        std=signed,
        class_names=names,
    )


def score_output(model: onnx.ModelProto, graph: Graph) -> str:
    """The float output that lies deepest in the network."""
    names = [
        v.name
        for v in model.graph.output
        if v.type.tensor_type.elem_type in _FLOATS and not v.type.HasField("sequence_type")
    ]
    if not names:
        raise InputError("the model gives labels but no scores: export it with its logits or probabilities")
    if any(re.search("box|detection", name, re.IGNORECASE) for name in names):
        raise InputError(
            f"not a classifier: it is a detector ({', '.join(names)}). Audit a model that gives one score a class"
        )

    def depth(name: str) -> tuple[int, bool]:
        return sum(map(graph.is_weighted, graph.upstream([name]))), bool(
            re.search("logit|prob|score", name, re.IGNORECASE)
        )

    return max(names, key=depth)


def before_squashing(graph: Graph, output: str) -> str | None:
    """The logits under a final softmax or sigmoid, whose saturation would hide both margins and gradients."""
    node = graph.producer.get(output)
    while node is not None and node.op in _KEEPS_ORDER:
        node = graph.producer.get(node.inputs[0])
    return node.inputs[0] if node is not None and node.op in _SQUASHING else None
