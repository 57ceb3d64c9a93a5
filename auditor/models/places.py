"""Where a model's files lie: a path, a model folder or a Hugging Face repository. Nothing here loads them."""

import json
import os
from pathlib import Path
from typing import Any

from auditor.core.errors import InputError, first_line
from auditor.core.extras import optional
from auditor.core.files import sha256

HUB_PREFIX = "hf://"
CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"
WEIGHTS = ("model.safetensors", "pytorch_model.bin", "model.onnx", "onnx/model.onnx")  # in order of preference
VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json")
TOKENIZER = (*VOCABULARIES, "merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_MODEL_SUFFIXES = {
    ".onnx", ".safetensors", ".pt", ".pth", ".pt2", ".ckpt", ".bin", ".h5",
    ".keras", ".tflite", ".mlmodel", ".pb", ".pkl",
}  # fmt: skip


def locate(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Where a model lies on this machine, and its commit if it comes from the hub."""
    if isinstance(source, str) and source.startswith(HUB_PREFIX):
        folder = _fetch(source.removeprefix(HUB_PREFIX))
        return folder, folder.name
    return Path(source), None


def weights_file(folder: Path) -> Path | None:
    return next((folder / name for name in WEIGHTS if (folder / name).is_file()), None)


def settings_hashes(folder: Path) -> dict[str, str]:
    """Of the files, other than the weights, that change a model's answers."""
    return {name: sha256(folder / name) for name in (CONFIG, PROCESSOR, *TOKENIZER) if (folder / name).is_file()}


def read_settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid JSON: {first_line(error)}") from error


def takes_text(config: dict[str, Any]) -> bool:
    return "ForSequenceClassification" in str(config.get("architectures"))


def models_in(source: str) -> list[str]:
    """A folder with a config.json is one model; any other folder stands for the models in it."""
    folder = Path(source)
    if not folder.is_dir() or (folder / CONFIG).is_file():
        return [source]
    packaged = {config.parent for config in folder.rglob(CONFIG)}
    files = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _MODEL_SUFFIXES and not path.is_dir() and packaged.isdisjoint(path.parents)
    ]
    if not (packaged or files):
        raise InputError(f"{folder} holds no model")
    return [str(path) for path in (*sorted(packaged), *sorted(files))]


def _fetch(address: str) -> Path:
    """The snapshot folder of `owner/name[@revision]`, which is named for its commit."""
    hub = optional("huggingface_hub", "an hf:// model")
    repository, _, revision = address.partition("@")

    def download(name: str, commit: str | None) -> Path | None:
        try:
            return Path(hub.hf_hub_download(repository, name, revision=commit))
        except hub.errors.EntryNotFoundError:
            return None

    try:
        config = download(CONFIG, revision or None)
        if config is None:
            raise InputError(f"hf://{address} has no {CONFIG}, or is not cached while the hub cannot be reached")
        for name in TOKENIZER if takes_text(read_settings(config)) else (PROCESSOR,):
            download(name, config.parent.name)
        any(download(name, config.parent.name) for name in WEIGHTS)
    except (OSError, ValueError, hub.errors.HfHubHTTPError) as error:
        raise InputError(f"cannot download hf://{address}: {first_line(error)}") from error
    return config.parent
