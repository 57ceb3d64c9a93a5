"""The JSON files that lie beside a model's weights."""

import json
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from auditor.core import limits
from auditor.core.errors import InputError, first_line

CONFIG, PROCESSOR, JOINT_PROCESSOR = "config.json", "preprocessor_config.json", "processor_config.json"
ADAPTER_CONFIG, CARD = "adapter_config.json", "README.md"
MODULES, SENTENCE_CONFIG = "modules.json", "sentence_bert_config.json"
SENTENCE_PROMPTS = "config_sentence_transformers.json"
VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json")
TOKENIZER = (*VOCABULARIES, "merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_REDIRECTS = ("configuration_files", "fast_tokenizer_files")  # transformers then picks a file by its own version


@dataclass(frozen=True)
class SentenceModule:
    kind: str  # its class in sentence-transformers, such as Pooling
    folder: Path


@dataclass(frozen=True)
class Settings:
    """Each file is taken from the first folder that has it."""

    folders: tuple[Path, ...]
    config: Path | None = None  # an adapter runs under the config of its base, whatever lies beside it

    def find(self, name: str) -> Path | None:
        if name == CONFIG and self.config:
            return self.config
        return next((folder / name for folder in self.folders if (folder / name).is_file()), None)

    def read(self, name: str) -> dict[str, Any]:
        path = self.find(name)
        return read_settings(path) if path else {}

    def processor(self) -> dict[str, Any]:
        joint = self.read(JOINT_PROCESSOR).get("image_processor")
        return joint if isinstance(joint, dict) else self.read(PROCESSOR)

    def sentence_modules(self) -> list[SentenceModule]:
        """What a sentence encoder puts after its transformer. Empty for any other model."""
        path = self.find(MODULES)
        if path is None:
            return []
        try:
            listed = [(entry["type"].rpartition(".")[2], entry["path"]) for entry in _read_json(path)]
            modules = [SentenceModule(kind, inside(path.parent, name, MODULES)) for kind, name in listed[1:]]
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{MODULES} does not list modules, each with a type and a path") from error
        return modules if any(module.kind == "Pooling" for module in modules) else []


def read_settings(path: Path) -> dict[str, Any]:
    settings = _read_json(path) if path.is_file() else {}
    if not isinstance(settings, dict):
        raise InputError(f"{path.name} holds no JSON object")
    if redirect := next((key for key in _REDIRECTS if settings.get(key)), None):
        raise InputError(f"{path.name} has {redirect}, so what is served depends on the version of transformers")
    return settings


def inside(folder: Path, name: object, named_by: str) -> Path:
    """A path that a model's own file names."""
    if not isinstance(name, str) or "\0" in name or len(name) > limits.NAME_CHARACTERS:
        raise InputError(f"{named_by} holds {str(name)[:40]!r} where a file name belongs")
    if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
        raise InputError(f"{named_by} names {name!r}, which lies outside the model's folder")
    return folder / name


def _read_json(path: Path) -> Any:
    if path.stat().st_size > limits.FILE_BYTES:
        raise InputError(f"{path.name} is larger than the limit of {limits.FILE_BYTES // 2**20} MiB")
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid JSON: {first_line(error)}") from error
