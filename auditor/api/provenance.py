"""What a result records of its own making."""

import os
import platform
import shlex
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import onnx
import torch

from auditor.core.files import short_name
from auditor.loading.preparation import ModelOptions
from auditor.models.onnx.runtime import VERSION as ONNXRUNTIME_VERSION

_FILES = ("clean", "suspects", "triggered", "trigger", "class_names")


def run_record(device: torch.device, seed: int, started: float) -> dict[str, Any]:
    versions = {
        "bdaudit": metadata.version("bdaudit"),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "onnx": onnx.__version__,
        "onnxruntime": ONNXRUNTIME_VERSION,
    }
    return {
        "seed": seed,
        "device": device.type,
        "threads": torch.get_num_threads(),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": round(time.monotonic() - started, 1),
        "versions": versions,
    }


def command_line(model: Any, given: Mapping[str, Any], options: ModelOptions) -> str:
    """The command that repeats a scan. It names no folder, and capitals stand for what was given in memory."""
    stated = {name: value for name, value in vars(options).items() if value != getattr(ModelOptions, name)}
    words = ["bdaudit", "scan", _file("model", model)]
    for name, value in {**given, **stated, "seed": options.seed}.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, bool):
            words.append(flag if value else "--rgb")
        elif value is not None:
            words += [flag, _file(name, value) if name in _FILES else _text(name, value)]
    return shlex.join(words)


def _file(name: str, value: Any) -> str:
    return short_name(os.fspath(value)) if isinstance(value, str | os.PathLike) else name.upper()


def _text(name: str, value: Any) -> str:
    if name == "arch" and ".py:" in value:
        return short_name(value)
    return ",".join(map(str, value)) if isinstance(value, list | tuple | set) else str(value)
