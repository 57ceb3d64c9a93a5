"""From whatever a user calls a model to a Network."""

import os
from dataclasses import replace
from pathlib import Path

from torch import nn

from auditor.core.errors import InputError
from auditor.models.hub import load_folder, transformers_hints
from auditor.models.network import Network
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.places import CONFIG, locate, read_settings, settings_hashes
from auditor.models.pytorch.network import TorchNetwork
from auditor.models.pytorch.weights import load_trusted, load_weights
from auditor.models.sniffing import Format, sniff

ModelSource = str | os.PathLike[str] | nn.Module


def open_network(source: ModelSource, arch: str | None = None, trust_code: bool = False) -> Network:
    if isinstance(source, nn.Module):
        return TorchNetwork(source)
    path, commit = locate(source)
    network = load_folder(path, str(source), commit) if path.is_dir() else _open_file(path, arch, trust_code)
    network.origin = path
    if network.takes_text:
        folder = path if path.is_dir() else path.parent
        config = read_settings(folder / CONFIG)
        network.padding_id = int(config.get("pad_token_id") or 0)
        # A bare ONNX file is only half of the model: its tokenizer decides what it is fed.
        network.identity = replace(network.identity, files=network.identity.files | settings_hashes(folder))
        network.hints = network.hints.over(transformers_hints(config, {}))
    return network


def _open_file(path: Path, arch: str | None, trust_code: bool) -> Network:
    if not path.is_file():
        raise InputError(f"{path} does not exist" if not path.exists() else f"{path} is not a regular file")
    found = sniff(path)
    if found is Format.ONNX:
        return OnnxNetwork.open(path)
    if found in (Format.SAFETENSORS, Format.PICKLE):
        return load_weights(path, found, arch, trust_code)
    return load_trusted(path, found, trust_code)
