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
from auditor.core.records import RunRecord
from auditor.models.model import Model
from auditor.models.onnx.runtime import VERSION as ONNXRUNTIME_VERSION

_FILES = ("clean", "suspects", "triggered", "trigger", "class_names", "base")
_DEFAULTS = {"trust_code": False, "layers": (), "device": "auto"}


def run_record(model: Model) -> RunRecord:
    versions = {
        "bdaudit": metadata.version("bdaudit"),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "onnx": onnx.__version__,
        "onnxruntime": ONNXRUNTIME_VERSION,
    }
    date, seconds = datetime.now(UTC).isoformat(timespec="seconds"), round(time.monotonic() - model.run.started, 1)
    return RunRecord(model.run.seed, model.device.type, torch.get_num_threads(), date, seconds, versions)


def command_line(model: Any, given: Mapping[str, Any], seed: int) -> str:
    """The command that repeats a scan. It names no folder, and capitals stand for what was given in memory."""
    words = ["bdaudit", "scan", _file("model", model)]
    for name, value in {**given, "seed": seed}.items():
        flag = f"--{name.replace('_', '-')}"
        if value is None or (name in _DEFAULTS and value == _DEFAULTS[name]):
            continue
        if isinstance(value, bool):
            words.append(flag if value else "--rgb")
        else:
            words += [flag, _file(name, value) if name in _FILES else _text(name, value)]
    return shlex.join(words)


def _file(name: str, value: Any) -> str:
    return short_name(os.fspath(value)) if isinstance(value, str | os.PathLike) else name.upper()


def _text(name: str, value: Any) -> str:
    if name == "arch" and ".py:" in value:
        return short_name(value)
    return ",".join(map(str, value)) if isinstance(value, list | tuple | set) else str(value)
