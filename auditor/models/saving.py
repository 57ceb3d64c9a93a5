"""Writes a trained network in the form that the original was read from."""

import json
import shutil
import zipfile
from pathlib import Path

import onnx
import safetensors.torch
import torch
from torch import nn

from auditor.core.errors import InputError
from auditor.core.files import atomic, atomic_folder, require_replaceable, require_writable, sha256, write_bytes
from auditor.models.network import Identity, Network
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.places import CONFIG, settings_hashes, weights_file
from auditor.models.pytorch.network import TorchNetwork
from auditor.models.pytorch.weights import read_content, state_of
from auditor.models.sniffing import Format, sniff

TEST_MARK = "bdaudit_test_model"  # nothing that judges a model reads it
_SETTINGS_SUFFIXES = (".json", ".txt", ".model")  # a folder's config, preprocessor and tokenizer


def require_savable(network: Network, path: Path) -> None:
    """Fail before the training if the result could not go to `path`."""
    origin = network.origin
    if origin:
        own = {origin.resolve(), *((origin.parent / name).resolve() for name in network.identity.files)}
        if (
            path.resolve() in own
            or origin.resolve() in path.resolve().parents
            or path.resolve() in origin.resolve().parents
        ):
            raise InputError(f"cannot write {path}: the original model is never overwritten")
    if origin and origin.is_dir():
        require_replaceable(path)
    else:
        require_writable(path)
    is_onnx = isinstance(network, OnnxNetwork) and not (origin and origin.is_dir())
    if (
        origin
        and is_onnx
        and network.takes_text
        and settings_hashes(path.parent) not in ({}, settings_hashes(origin.parent))
    ):
        raise InputError(f"cannot write {path}: another model's tokenizer lies in that folder")
    if path.suffix.lower() == ".onnx" and not is_onnx:
        raise InputError(f"cannot write {path}: the result keeps the model's own format, {network.identity.format}")
    if is_onnx and network.identity.format != "ONNX" and path.suffix.lower() != ".onnx":
        raise InputError(f"a {network.identity.format} file is trained as ONNX: give -o a name that ends in .onnx")


def save_model(network: Network, path: Path, trust_code: bool = False, mark: str | None = None) -> None:
    """`mark` says in the metadata that this is a test model, and of what."""
    origin, marks = network.origin, {TEST_MARK: mark} if mark else {}
    if not (origin and origin.is_dir()):
        with atomic(path) as scratch:
            _write(network, origin, scratch, trust_code, marks)
        for name in settings_hashes(origin.parent) if origin and network.takes_text else ():
            if origin and not (path.parent / name).exists():  # a bare ONNX text model needs its tokenizer beside it
                write_bytes(path.parent / name, (origin.parent / name).read_bytes())
        return
    with atomic_folder(path) as scratch:
        for file in origin.iterdir():
            if file.suffix in _SETTINGS_SUFFIXES and file.is_file():
                shutil.copyfile(file, scratch / file.name)
        if isinstance(network, TorchNetwork) and (save := getattr(network.module, "save_pretrained", None)):
            save(scratch)  # transformers renames keys as it loads, and only it can undo that
        else:
            weights = weights_file(origin)
            assert weights is not None
            _write(network, weights, scratch / weights.name, False, marks)
        if marks and (scratch / CONFIG).is_file():
            (scratch / CONFIG).write_text(json.dumps(json.loads((scratch / CONFIG).read_bytes()) | marks, indent=2))


def saved_identity(network: Network, path: Path) -> Identity:
    weights = weights_file(path) or path
    form = "ONNX" if isinstance(network, OnnxNetwork) else network.identity.format
    return Identity(
        str(path), sha256(weights), form, settings_hashes(weights.parent) if path.is_dir() or network.takes_text else {}
    )


def _write(network: Network, origin: Path | None, path: Path, trust_code: bool, marks: dict[str, str]) -> None:
    if isinstance(network, OnnxNetwork):
        known = {entry.key: entry.value for entry in network.proto.metadata_props}
        onnx.helper.set_model_props(network.proto, known | marks)
        path.write_bytes(network.proto.SerializeToString())
        return
    assert isinstance(network, TorchNetwork)
    trained = {key: value.cpu() for key, value in network.module.state_dict().items()}
    found = sniff(origin) if origin else Format.PICKLE
    content = read_content(origin, found, trust_code) if origin else trained
    if isinstance(content, nn.Module):
        content.load_state_dict(trained)
    elif origin:  # in place, so that the nesting, the key names and the precision stay as they were
        for key, value in state_of(origin, content).items():
            value.detach().copy_(trained[key])
    if found is Format.SAFETENSORS:
        path.write_bytes(safetensors.torch.save(content, {"format": "pt"} | marks))
        return
    with path.open("wb") as file:
        torch.save(content, file)
    if marks:
        with zipfile.ZipFile(path, "a") as archive:
            archive.comment = json.dumps(marks).encode()
