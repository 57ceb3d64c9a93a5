"""Weights files, and the formats that hold code."""

import pickle
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from auditor.core import limits
from auditor.core.errors import InputError, first_line
from auditor.core.files import sha256
from auditor.models.network import Identity, Network
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.pytorch.architectures import build
from auditor.models.pytorch.network import TorchNetwork
from auditor.models.sniffing import Format

_NESTS = ("state_dict", "model_state_dict", "model", "net", "model_state", "network", "weights")
_WRAPPERS = ("module.", "_orig_mod.")


def load_weights(path: Path, found: Format, arch: str | None, trust_code: bool) -> Network:
    content = read_content(path, found, trust_code)
    identity = Identity(str(path), sha256(path), found.value)
    if isinstance(content, nn.Module):
        return TorchNetwork(content, identity)
    module, name, hints = build(arch, state_of(path, content))
    return TorchNetwork(module, replace(identity, format=f"{found.value} ({name})"), hints)


def read_state(path: Path, found: Format) -> dict[str, Tensor]:
    return state_of(path, read_content(path, found, trust_code=False))


def load_trusted(path: Path, found: Format, trust_code: bool) -> Network:
    """Hooks do not work on these formats, so the graph is taken through ONNX, which also lets it be inspected."""
    if not trust_code:
        raise _holds_code(path, f"a {found.value} file")
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        copy = Path(scratch, "model.onnx")
        try:
            if found is Format.EXPORTED:
                with path.open("rb") as file:
                    torch.onnx.export(torch.export.load(file), (), copy, external_data=False, verbose=False)
            else:
                _export_script(torch.jit.load(path, map_location="cpu").eval(), copy)
        except Exception as error:  # the file's own code may raise anything
            raise InputError(f"cannot convert {path.name} ({first_line(error)}): export it to ONNX yourself") from error
        network = OnnxNetwork.open(copy)
    network.identity = Identity(str(path), sha256(path), found.value)
    return network


def _export_script(module: torch.jit.ScriptModule, path: Path) -> None:
    """TorchScript does not record its input's shape, so the usual ones are tried."""
    for shape in ((channels, side, side) for side in (224, 32, 28, 64, 96, 128, 256, 299, 384) for channels in (3, 1)):
        try:
            module(torch.zeros(2, *shape))
        except RuntimeError:
            continue
        axes = {"pixels": {0: "batch", 2: "height", 3: "width"}}
        torch.onnx.export(
            module, (torch.zeros(2, *shape),), path, input_names=["pixels"], dynamic_axes=axes, dynamo=False
        )
        return
    raise ValueError("it runs at none of the usual input sizes")


def _holds_code(path: Path, what: str) -> InputError:
    return InputError(
        f"{path.name} is {what}, which can run code as it loads. Ask its author for ONNX (torch.onnx.export) or for "
        "plain weights (model.state_dict()), or pass --trust-code if you trust the file"
    )


def read_content(path: Path, found: Format, trust_code: bool) -> Any:
    try:
        if found is Format.SAFETENSORS:
            return safetensors.torch.load_file(path)
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            return torch.load(file, map_location="cpu", weights_only=not trust_code)
    except Exception as error:  # unpickling raises whatever the bytes lead it to
        if isinstance(error, pickle.UnpicklingError) and not trust_code:
            raise _holds_code(path, "a pickle that holds more than tensors") from error
        raise InputError(f"{path.name} is cut off or damaged: {first_line(error)}") from error


def state_of(path: Path, content: Any) -> dict[str, Tensor]:
    for _ in range(limits.GRAPH_NESTING):
        if isinstance(content, Mapping):
            content = next((content[key] for key in _NESTS if isinstance(content.get(key), Mapping)), content)
    state = (
        {str(key): value for key, value in content.items() if isinstance(value, Tensor)}
        if isinstance(content, Mapping)
        else {}
    )
    if not state:
        raise InputError(f"{path.name} holds no weights, at its top or under {', '.join(_NESTS[:4])}")
    # A strided view costs a few bytes in the file whatever its shape.
    if sum(value.numel() for value in state.values()) > max(limits.TENSOR_ELEMENTS, path.stat().st_size):
        raise InputError(f"{path.name} declares far more weights than it holds")
    while prefix := next((p for p in _WRAPPERS if all(key.startswith(p) for key in state)), None):
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    return state
