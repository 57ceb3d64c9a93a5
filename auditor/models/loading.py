"""From whatever a user calls a model to a Network."""

import os
from pathlib import Path

from torch import nn

from auditor.errors import InputError
from auditor.models.hub import fetch, load_folder
from auditor.models.network import Network
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.pytorch import TorchNetwork
from auditor.models.sniffing import Format, sniff
from auditor.models.weights import load_trusted, load_weights

HUB_PREFIX = "hf://"
ModelSource = str | os.PathLike[str] | nn.Module


def open_network(source: ModelSource, arch: str | None = None, trust_code: bool = False) -> Network:
    if isinstance(source, nn.Module):
        return TorchNetwork(source)
    if isinstance(source, str) and source.startswith(HUB_PREFIX):
        folder = fetch(source.removeprefix(HUB_PREFIX))
        return load_folder(folder, source, commit=folder.name)
    path = Path(source)
    if path.is_dir():
        return load_folder(path, str(path))
    if not path.is_file():
        raise InputError(f"{path} does not exist" if not path.exists() else f"{path} is not a regular file")
    found = sniff(path)
    if found is Format.ONNX:
        return OnnxNetwork(path)
    if found in (Format.SAFETENSORS, Format.PICKLE):
        return load_weights(path, found, arch, trust_code)
    return load_trusted(path, found, trust_code)
