"""Writes a trained network in the form that the original was read from."""

import json
import shutil
import zipfile
from pathlib import Path
from typing import Any

import onnx
import safetensors.torch
import torch
from torch import Tensor

from auditor.core.errors import InputError
from auditor.core.files import sha256
from auditor.core.outputs import MODEL, NEW, atomic, atomic_folder, require_outputs, require_replaceable, write_bytes
from auditor.models.layout import other_hashes, settings_files, settings_hashes, weight_files
from auditor.models.network import Identity, Network
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.places import files_read
from auditor.models.preprocessing import Hints
from auditor.models.pytorch.adapters import ON_ADAPTER
from auditor.models.pytorch.architectures import Architecture
from auditor.models.pytorch.checkpoints import Checkpoint, read_checkpoint, without_objects
from auditor.models.pytorch.contents import contents_of
from auditor.models.pytorch.matching import matches, mismatch
from auditor.models.pytorch.network import Built, TorchNetwork
from auditor.models.settings import ADAPTER_CONFIG, CONFIG, read_settings
from auditor.models.sniffing import Format, sniff

TEST_MARK = "bdaudit_test_model"  # nothing that judges a model reads it
_SETTINGS_SUFFIXES = (".json", ".txt", ".model")  # a folder's config, preprocessor and tokenizer


def require_savable(network: Network, path: Path, inputs: list[Path]) -> None:
    """Fail before the training if the result could not go to `path`."""
    origin = network.origin
    if origin and network.storage:
        target = path.resolve()
        read = [origin, network.storage.weights, *network.storage.settings.folders, *files_read(origin)]
        if any(target.is_relative_to(own) or own.is_relative_to(target) for own in map(Path.resolve, read)):
            raise InputError(f"cannot write {path}: the original model is never overwritten")
    if origin and origin.is_dir():
        require_replaceable(path, inputs)
    else:
        require_outputs([(path, MODEL)], inputs)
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
    """`mark` says in the metadata that this is a test model, and of what.

    The result holds one model: a folder gets no other weights, and a checkpoint's other sets get these.
    """
    origin, marks = network.origin, {TEST_MARK: mark} if mark else {}
    if origin and origin.is_dir():
        with atomic_folder(path) as scratch:
            _write_folder(network, scratch, marks)
        return
    with atomic(path, MODEL) as scratch:
        _write_file(network, origin, scratch, trust_code, marks)
    if origin and network.takes_text:  # a bare ONNX text model needs its tokenizer beside it
        for file in settings_files(origin.parent):
            if file.parent == origin.parent and not path.with_name(file.name).exists():
                write_bytes(path.with_name(file.name), file.read_bytes(), NEW)


def saved_identity(network: Network, path: Path) -> Identity:
    form = "ONNX" if isinstance(network, OnnxNetwork) else network.identity.format.removeprefix(ON_ADAPTER)
    if not path.is_dir():
        return Identity(str(path), sha256(path), form, settings_hashes(path.parent) if network.takes_text else {})
    (weights,) = weight_files(path)
    return Identity(str(path), sha256(weights), form, other_hashes(path, weights, ()))


def _write_folder(network: Network, folder: Path, marks: dict[str, str]) -> None:
    assert network.storage is not None
    settings = network.storage.settings
    for source in reversed(settings.folders):
        loose = [file for file in source.iterdir() if file.suffix in _SETTINGS_SUFFIXES and _describes_model(file)]
        for file in (*loose, *settings_files(source)):
            (folder / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / file.relative_to(source))
    config = settings.read(CONFIG)
    if isinstance(network, OnnxNetwork):
        _write_file(network, None, folder / "model.onnx", False, marks)
    elif isinstance(network, TorchNetwork) and (save := getattr(network.module, "save_pretrained", None)):
        save(folder)  # transformers renames keys as it loads, and only it can undo that
        config = read_settings(folder / CONFIG)
    else:
        trained = {key: value.clone().contiguous() for key, value in _trained(network).items()}
        (folder / "model.safetensors").write_bytes(safetensors.torch.save(trained, {"format": "pt"} | marks))
    if config:
        config.pop("transformers_weights", None)
        (folder / CONFIG).write_text(json.dumps(config | marks, indent=2))


def _describes_model(file: Path) -> bool:
    """An index or an adapter's config would send a loader to weights that the new folder does not have."""
    return file.is_file() and ".index" not in file.name and file.name != ADAPTER_CONFIG


def _write_file(network: Network, origin: Path | None, path: Path, trust_code: bool, marks: dict[str, str]) -> None:
    if isinstance(network, OnnxNetwork):
        known = {entry.key: entry.value for entry in network.proto.metadata_props}
        onnx.helper.set_model_props(network.proto, known | marks)
        path.write_bytes(network.proto.SerializeToString())
        return
    found = sniff(origin) if origin else Format.PICKLE
    content = _updated(read_checkpoint(origin, found, trust_code), network) if origin else _trained(network)
    if found is Format.SAFETENSORS:
        path.write_bytes(safetensors.torch.save(content, {"format": "pt"} | marks))
        return
    with path.open("wb") as file:
        torch.save(content if trust_code or not origin else without_objects(content), file)
    if marks:
        with zipfile.ZipFile(path, "a") as archive:
            archive.comment = json.dumps(marks).encode()


def _updated(checkpoint: Checkpoint, network: Network) -> Any:
    """In place, so that the nesting, the key names and the precision stay as they were."""
    assert isinstance(network, TorchNetwork)
    contents, trained = contents_of(checkpoint), _trained(network)
    itself = Architecture("", lambda state: Built(network.module, "", Hints()), aliases=network.aliases)
    states = [match.state(contents) for match in matches(contents, [itself]) if not match.fault]
    states += [module.state for module in contents.modules.values() if not mismatch(network.module, module.state)]
    for state in states:
        for key in state.keys() & trained.keys():
            state[key].detach().copy_(trained[key].reshape(state[key].shape))
    return checkpoint.content


def _trained(network: Network) -> dict[str, Tensor]:
    assert isinstance(network, TorchNetwork)
    return {key: value.cpu() for key, value in network.module.state_dict().items()}
