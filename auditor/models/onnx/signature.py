"""Which input of an ONNX model takes the images or the token ids, and in what shape."""

import ast
import contextlib
import math
import re
from dataclasses import dataclass, replace

import onnx
from onnx import TensorProto

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.models.outputs import REMEDY
from auditor.models.preprocessing import Hints

Sides = list[int | None]
_TOKEN_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
_AUDIO_NAMES = r"^input_(values|features)$|audio|wave?(form)?$|speech|spectro|mfcc|fbank|(^|_|log)mel(s|_|$)"
_AUDIO_OPERATORS = {"STFT", "MelWeightMatrix"}
_LARGEST_FIXED_BATCH = 1024
_LEAST_SIDE = 8  # of a flat input; anything smaller is a row of a table


@dataclass(frozen=True)
class ModelInput:
    name: str
    channels_last: bool
    fixed_batch: int | None
    hints: Hints
    token_inputs: tuple[str, ...] = ()  # of a text model: its ids, and whatever it takes with them
    fixed_length: int | None = None
    reshape: tuple[int, ...] | None = None  # what makes the model's own input of a batch, if that has not four axes


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def sides_of(value: onnx.ValueInfoProto) -> Sides | None:
    tensor = value.type.tensor_type
    return [side.dim_value if side.dim_value > 0 else None for side in tensor.shape.dim] or None


def model_input(model: onnx.ModelProto) -> ModelInput:
    named = {value.name: value for value in fed_inputs(model)}
    operators = {node.op_type for node in model.graph.node}
    if any(re.search(_AUDIO_NAMES, name, re.IGNORECASE) for name in named) or operators & _AUDIO_OPERATORS:
        raise InputError(f"not an image or text model: it is an audio model, which takes {', '.join(named)}")
    if "input_ids" in named and named.keys() <= _TOKEN_INPUTS:
        return _text_input(named)
    if len(named) != 1:
        names = ", ".join(named) or "none"
        raise InputError(f"not an image model, with one input, nor a text model, with input_ids. It has: {names}")
    (value,) = named.values()
    sides = sides_of(value) or [None] * 4
    found = _batch_of_images(value.name, sides) if len(sides) == 4 else _with_fewer_axes(model, value.name, sides)
    scale = 255.0 if value.type.tensor_type.elem_type == TensorProto.UINT8 else None
    return replace(found, hints=replace(found.hints, scale=scale).over(_metadata_hints(model)))


def _text_input(named: dict[str, onnx.ValueInfoProto]) -> ModelInput:
    batch, length = (*(sides_of(named["input_ids"]) or ()), None, None)[:2]
    if max(batch or 0, length or 0) > _LARGEST_FIXED_BATCH:
        raise InputError(f"the input shape {[batch, length]} is past the limit of {_LARGEST_FIXED_BATCH}")
    if "attention_mask" not in named:
        raise InputError("the model takes no attention_mask, so padding would change its answers: export it with one")
    return ModelInput("input_ids", False, batch, Hints(), tuple(named), length)


def _batch_of_images(name: str, sides: Sides) -> ModelInput:
    channels_last = sides[3] in (1, 3) and sides[1] not in (1, 3)
    batch, channels, height, width = (sides[axis] for axis in ((0, 3, 1, 2) if channels_last else (0, 1, 2, 3)))
    if channels not in (None, 1, 3):
        raise InputError(f"the model takes {channels} channels; only grey and RGB images can be audited")
    if max(height or 0, width or 0) > limits.INPUT_SIDE or (batch or 0) > _LARGEST_FIXED_BATCH:
        raise InputError(
            f"the input shape {sides} is past the limit of {limits.INPUT_SIDE} px and {_LARGEST_FIXED_BATCH} images"
        )
    return ModelInput(name, channels_last, batch, Hints(channels, (height, width) if height and width else None))


def _with_fewer_axes(model: onnx.ModelProto, name: str, sides: Sides) -> ModelInput:
    if len(sides) == 3 and (sides[0] == 3 or (sides[2] in (1, 3) and sides[0] != 1 and _is_picture(sides[:2]))):
        return replace(_batch_of_images(name, [1, *sides]), reshape=())  # one image, with no batch axis
    batch, *rest = sides if len(sides) > 1 else [1, *sides]
    count = math.prod(side or 0 for side in rest)
    reshape = (-1, *(side or 0 for side in rest)) if len(sides) > 1 else (-1,)
    if len(rest) > 2 or (len(rest) == 2 and _convolves_rows(model)):
        raise _not_an_image(sides)
    if len(rest) == 2 and _is_picture(rest) and count:
        return replace(_batch_of_images(name, [batch, 1, *rest]), reshape=reshape)
    if unfolded := _unfolded_shape(model, count):
        return replace(_batch_of_images(name, [batch, *unfolded]), reshape=reshape)
    for channels in (1, 3):
        side = math.isqrt(count // channels)
        if side >= _LEAST_SIDE and channels * side * side == count:
            image = [side, side, 3] if rest[-1] == 3 else [channels, side, side]
            found = _batch_of_images(name, [batch, *image])
            return replace(found, hints=replace(found.hints, flat=3 not in rest), reshape=reshape)
    raise _not_an_image(sides)


def _is_picture(sides: Sides) -> bool:
    """Whether two axes could be a height and a width."""
    known = [side for side in sides if side]
    return not known or (len(known) == 2 and max(known) <= 8 * min(known))


def _convolves_rows(model: onnx.ModelProto) -> bool:
    kernels = {tensor.name: len(tensor.dims) for tensor in model.graph.initializer}
    ranks = [kernels.get(node.input[1]) for node in model.graph.node if node.op_type == "Conv" and node.input[1:]]
    return ranks[:1] == [3]


def _unfolded_shape(model: onnx.ModelProto, count: int) -> list[int] | None:
    """The image that the graph itself makes of a flat input."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.attribute and node.output:
            stored[node.output[0]] = node.attribute[0].t
    for tensor in stored.values():
        if tensor.data_type == TensorProto.INT64 and tensor.dims == [4]:
            shape = onnx.numpy_helper.to_array(tensor).tolist()[1:]
            if math.prod(shape) == count > 0 and {shape[0], shape[2]} & {1, 3} and sorted(shape)[1] >= _LEAST_SIDE:
                return list(shape)
    return None


def _not_an_image(sides: Sides) -> InputError:
    shape = [side or "any" for side in sides]
    kind = "a video or volume model" if len(sides) > 4 else "an audio model or a model of tables"
    return InputError(f"not an image or text model: its input has shape {shape}, like {kind}. {REMEDY} of those")


def _metadata_hints(model: onnx.ModelProto) -> Hints:
    """ONNX's own image metadata keys, and the class names that Ultralytics writes."""
    metadata = {entry.key.lower(): entry.value for entry in model.metadata_props}
    pixel_format, pixel_range = (
        metadata.get(f"image.{key}", "").lower() for key in ("bitmappixelformat", "nominalpixelrange")
    )
    if (task := metadata.get("task")) in ("detect", "segment", "pose", "obb"):
        raise InputError(f"not a classifier: it is {'a segmenter' if task == 'segment' else 'a detector'}. {REMEDY}")
    names = None
    with contextlib.suppress(KeyError, IndexError, ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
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
