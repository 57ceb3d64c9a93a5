"""The files of a model folder: those that hold a model, those that go with them, and its settings."""

import os
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.core.files import files_under, sha256
from auditor.models.settings import (
    ADAPTER_CONFIG,
    CONFIG,
    JOINT_PROCESSOR,
    MODULES,
    PROCESSOR,
    SENTENCE_CONFIG,
    SENTENCE_PROMPTS,
    TOKENIZER,
    SentenceModule,
    Settings,
    inside,
    read_settings,
)

INDEX = ".index.json"
BASE = "base:"  # in an adapter's identity, the files of its base are named so
ADAPTERS = ("adapter_model.safetensors", "adapter_model.bin")
# In the order in which transformers, timm and Optimum look for them.
WEIGHTS = (
    "model.safetensors", f"model.safetensors{INDEX}", "pytorch_model.bin", f"pytorch_model.bin{INDEX}",
    "pytorch_model.pth", "model.pth", "model.onnx", "onnx/model.onnx",
)  # fmt: skip
MODEL_SUFFIXES = (
    ".safetensors", ".pth", ".pth.tar", ".pt.tar", ".bin", ".pt", ".ckpt", ".onnx", ".pt2", ".torchscript", ".pkl",
    ".ort", ".h5", ".hdf5", ".keras", ".tflite", ".mlmodel", ".pb", ".ptl", ".pte", ".gguf", ".msgpack", ".engine",
)  # fmt: skip
TRAINING_STATE = ("optimizer.pt", "optimizer.bin", "scheduler.pt", "scaler.pt", "training_args.bin", "rng_state*.pth")
# The hub's conversions for other frameworks, which no loader of PyTorch or ONNX models reads.
CONVERSIONS = ("tf_model*.h5", "flax_model*.msgpack", "openvino*.bin", "*.mlpackage/*")


def is_model_file(name: str) -> bool:
    return name.lower().endswith(MODEL_SUFFIXES)


def may_be_onnx(file: Path) -> bool:
    return file.suffix.lower() == ".onnx" or not is_model_file(file.name)


def weight_files(folder: Path) -> list[Path]:
    """Every file that may hold a model, the one that its library would serve first. Shards go by their index."""
    names = [name for name in files_under(folder) if is_model_file(name) or _is_index(name)]
    files = [folder / name for name in names if not _is_named(name, (*TRAINING_STATE, *CONVERSIONS))]
    modules = {module.folder for home in {folder, *(file.parent for file in files)} for module in _modules(home)}
    files = [file for file in files if file.parent not in modules - {folder}]
    first = [*(folder / name for name in ADAPTERS if (folder / ADAPTER_CONFIG).is_file()), *_named_by_config(folder)]
    preferred = [file for file in (*first, *(folder / name for name in WEIGHTS)) if file.is_file()]
    if len(files) > 1:
        parts = {part for file in files for part in parts_of(file) if part.suffix != ".onnx"}
        files = [file for file in files if file not in parts]
    found = list(dict.fromkeys([*preferred, *sorted(files, key=_rank)]))
    if len(found) > limits.CANDIDATES:
        raise InputError(f"{folder.name} holds more than {limits.CANDIDATES} model files: name one of them")
    return found


def conversions(folder: Path) -> list[str]:
    return sorted(name for name in files_under(folder) if _is_named(name, CONVERSIONS))


def is_adapter(file: Path) -> bool:
    return file.name in ADAPTERS and file.with_name(ADAPTER_CONFIG).is_file()


def parts_of(file: Path) -> list[Path]:
    """What a model file names, or cannot do without: shards, external data, an adapter's config. Some may be absent."""
    if _is_index(file.name):
        shards = read_settings(file).get("weight_map")
        if not isinstance(shards, dict):
            raise InputError(f"{file.name} has no weight_map")
        return sorted({inside(file.parent, name, file.name) for name in shards.values()})
    if may_be_onnx(file) and file.is_file():
        from auditor.models.onnx.file import data_locations  # noqa: PLC0415 - the command line starts without onnx

        return [inside(file.parent, name, file.name) for name in data_locations(file)]
    return [file.with_name(ADAPTER_CONFIG)] if is_adapter(file) else []


def settings_for(folder: Path, file: Path) -> Settings:
    """A file in a subfolder has its own settings, if there are any. An export in onnx/ has those of its source."""
    own = [] if file.parent in (folder, folder / "onnx") else [file.parent]
    return Settings(tuple(dict.fromkeys([*own, folder, file.parent])))


def settings_files(folder: Path) -> list[Path]:
    """The files, other than the weights, that change a model's answers."""
    files = [folder / name for name in (CONFIG, PROCESSOR, *TOKENIZER)]
    if "image_processor" in read_settings(folder / JOINT_PROCESSOR):
        files.append(folder / JOINT_PROCESSOR)
    if modules := _modules(folder):
        files += [folder / name for name in (MODULES, SENTENCE_CONFIG, SENTENCE_PROMPTS)]
        files += [
            module.folder / name for module in modules for name in (CONFIG, "model.safetensors", "pytorch_model.bin")
        ]
    return [file for file in dict.fromkeys(files) if file.is_file()]


def settings_hashes(folder: Path) -> dict[str, str]:
    return hashes(settings_files(folder), folder)


def companions(folder: Path, files: list[Path]) -> list[Path]:
    """The parts and the settings of `files`."""
    homes = dict.fromkeys([folder, *(file.parent for file in files)])
    parts = [part for file in files for part in parts_of(file) if part.is_file()]
    return [*parts, *(path for home in homes for path in settings_files(home))]


def other_hashes(folder: Path, main: Path, candidates: Iterable[Path]) -> dict[str, str]:
    """Of everything but `main` that could be served. Its own parts go by the names that it gives them."""
    own = [part for part in parts_of(main) if part.is_file()]
    others = [file for file in candidates if file != main]
    beside = [] if main.parent == folder / "onnx" and (folder / CONFIG).is_file() else [main]
    rest = [*others, *companions(folder, [*others, *beside])]
    return hashes([file for file in rest if file not in own], folder) | hashes(own, main.parent)


def hashes(files: Iterable[Path], folder: Path) -> dict[str, str]:
    return {file.relative_to(folder).as_posix(): sha256(file) for file in dict.fromkeys(files)}


def _modules(folder: Path) -> list[SentenceModule]:
    return Settings((folder,)).sentence_modules()


def _named_by_config(folder: Path) -> list[Path]:
    name = read_settings(folder / CONFIG).get("transformers_weights")
    if name is None:
        return []
    if not (file := inside(folder, name, CONFIG)).is_file():
        raise InputError(f"{CONFIG} names {name} as the weights, and that file is missing")
    return [file]


def _is_index(name: str) -> bool:
    return name.endswith(".json") and any(f"{suffix}.index" in name for suffix in (".safetensors", ".bin"))


def _is_named(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(name, pattern) or fnmatch(name, f"*/{pattern}") for pattern in patterns)


def _rank(file: Path) -> tuple[int, int, int, str]:
    suffix = next((n for n, suffix in enumerate(MODEL_SUFFIXES) if file.name.lower().endswith(suffix)), 0)
    return len(file.parts), file.name not in (*ADAPTERS, *WEIGHTS), suffix, os.fspath(file)
