"""The three int8 forms that onnxruntime's quantiser writes."""

import importlib
from pathlib import Path
from types import SimpleNamespace

from torch import Tensor

from auditor.models.onnx.file import read_onnx

FORMS = ("QDQ", "QOperator", "dynamic")


def quantise(source: Path, form: str, images: Tensor, path: Path) -> Path:
    tools = importlib.import_module("onnxruntime.quantization")  # only now, when telemetry is off
    if form == "dynamic":
        tools.quantize_dynamic(source, path, weight_type=tools.QuantType.QUInt8)
        return path
    name = read_onnx(source)[0].graph.input[0].name
    feeds = ({name: image[None].numpy()} for image in images)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    tools.quantize_static(source, path, reader, tools.QuantFormat[form], activation_type=tools.QuantType.QUInt8)
    return path
