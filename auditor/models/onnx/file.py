"""Reads an ONNX file without letting it reach any other file, or grow past the limits."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.core.files import sha256


def read_onnx(path: Path) -> tuple[onnx.ModelProto, dict[str, str]]:
    """The model with every weight inside it, and the hash of each external data file."""
    model = _parsed(path)
    _NodeCounter(model).count(model.graph.node, 0)
    data_files: set[Path] = set()
    room = limits.MODEL_BYTES - path.stat().st_size
    for tensor in _tensors(model):
        if math.prod(tensor.dims) > limits.TENSOR_ELEMENTS:
            raise InputError(
                f"tensor {tensor.name} has shape {list(tensor.dims)}; the limit is {limits.TENSOR_ELEMENTS:,} values"
            )
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data_files.add(_embed(tensor, path, room))
            room -= len(tensor.raw_data)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    return model, {file.relative_to(path.parent).as_posix(): sha256(file) for file in sorted(data_files)}


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def captured(node: onnx.NodeProto) -> list[str]:
    """Whatever the subgraphs of `node` read."""
    return [name for graph in subgraphs(node) for inner in graph.node for name in (*inner.input, *captured(inner))]


def data_locations(path: Path) -> list[str]:
    """The external data files that a model names, which need not be there. Empty if it cannot be read."""
    try:
        tensors = list(_tensors(_parsed(path)))
    except InputError:
        return []
    external = (tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL)
    return sorted({entry.value for tensor in external for entry in tensor.external_data if entry.key == "location"})


def _parsed(path: Path) -> onnx.ModelProto:
    if path.stat().st_size > limits.MODEL_BYTES:
        raise InputError(f"{path.name} is larger than the 2 GiB limit for an ONNX model")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError as error:
        raise InputError(f"{path.name} is cut off or is not an ONNX model: download or export it again") from error
    if not model.graph.node:
        raise InputError(f"{path.name} holds no ONNX graph: export the model to ONNX")
    if not model.opset_import:
        raise InputError(f"{path.name} states no opset, without which onnxruntime cannot run it: export it again")
    _require_text(model, path)
    return model


def _require_text(message: Message, path: Path) -> None:
    """protobuf hands over a name that is not UTF-8 as bytes."""
    for field, value in message.ListFields():
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE) and field.name != "doc_string":
            for child in [value] if isinstance(value, str | bytes | Message) else value:
                if isinstance(child, bytes):
                    raise InputError(f"{path.name} is damaged: a {field.name} in it is not text")
                if isinstance(child, Message) and not isinstance(child, onnx.TensorShapeProto):
                    _require_text(child, path)


class _NodeCounter:
    """Counts nodes as if functions were inlined, since a few nested calls can stand for billions."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._seen = 0

    def count(self, nodes: Iterable[onnx.NodeProto], depth: int) -> None:
        if depth > limits.GRAPH_NESTING:
            raise InputError(f"the graph is nested more than {limits.GRAPH_NESTING} levels deep")
        for node in nodes:
            self._seen += 1
            if self._seen > limits.GRAPH_NODES:
                raise InputError(f"the graph has more than {limits.GRAPH_NODES:,} nodes")
            for graph in subgraphs(node):
                self.count(graph.node, depth + 1)
            if function := self._functions.get((node.domain, node.op_type, node.overload)):
                self.count(function.node, depth + 1)


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Every tensor, wherever it sits: one that is missed would be left for onnxruntime to read from disk."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    if isinstance(message, onnx.SparseTensorProto) and math.prod(message.dims) > limits.TENSOR_ELEMENTS:
        raise InputError(
            f"a sparse tensor has shape {list(message.dims)}; the limit is {limits.TENSOR_ELEMENTS:,} values"
        )
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _tensors(child)


def _embed(tensor: onnx.TensorProto, model_path: Path, room: int) -> Path:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    file = model_path.parent / location
    # In the Hugging Face cache the model and its data are both links into one blobs folder.
    homes = model_path.parent.resolve(), model_path.resolve().parent
    climbs = Path(location).is_absolute() or ".." in Path(location).parts or "\0" in location
    if climbs or not (file.resolve().is_relative_to(homes[0]) or file.resolve().parent == homes[1]):
        raise InputError(f"external data {location!r} lies outside the model's folder")
    if not file.is_file():
        raise InputError(f"external data {location!r} is missing: put it beside {model_path.name}")
    if file.stat().st_nlink > 1:
        raise InputError(
            f"external data {location!r} is a hard link, which may lead outside the model's folder: copy it"
        )
    if not all(entries.get(key, "0").isdecimal() for key in ("offset", "length")):
        raise InputError(f"external data {location!r} has an invalid offset or length")
    offset = int(entries.get("offset", 0))
    length = int(entries.get("length", file.stat().st_size - offset))
    if length < 0 or offset + length > file.stat().st_size:
        raise InputError(f"external data {location!r} is cut off: download it again")
    if length > room:
        raise InputError(f"{model_path.name} and its external data are larger than the 2 GiB limit")
    with file.open("rb") as data:
        data.seek(offset)
        tensor.raw_data = data.read(length)
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]
    return file
