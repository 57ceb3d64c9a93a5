"""Finished scans, kept under a key made of everything that could change them."""

import functools
import hashlib
import json
from importlib import metadata
from pathlib import Path
from typing import Any

from auditor.batch.job import Job, Outcome
from auditor.core.errors import InputError
from auditor.core.files import files_under, sha256, write_text
from auditor.models.places import locate, settings_hashes, weights_file
from auditor.report.verify import WEIGHTS, differences

_SETS = ("clean", "suspects", "triggered")
_TABLES = (".csv", ".tsv", ".txt")
_OUTPUTS = (".html", ".json", ".sarif", ".xml", ".md", ".npz")  # never read from a set's folder


class Cache:
    """A `private` one also keys on the model file's inode, so that a stranger's download cannot bring entries along."""

    def __init__(self, folder: Path, private: bool = False) -> None:
        self._folder, self._private = folder, private
        self._digest = functools.cache(_digest)  # many jobs share a clean set

    def entry(self, job: Job) -> Path | None:
        """None if some input cannot be read, which the scan will explain."""
        try:
            model, arch = locate(job.model)[0], job.settings.get("arch") or ""
            weights = weights_file(model) if model.is_dir() else model
            if weights is None or not weights.is_file():
                return None
            key: list[Any] = [_code(), job.model, sha256(weights), settings_hashes(weights.parent)]
            key += [weights.stat().st_ino, weights.stat().st_ctime_ns] * self._private
            for name, value in sorted(job.settings.items()):
                key += [name, [value.name, self._digest(value, name in _SETS)] if isinstance(value, Path) else value]
            if ".py:" in arch:
                key += map(sha256, sorted(Path(arch.rpartition(":")[0]).parent.glob("*.py")))
        except (OSError, InputError):
            return None
        return self._folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()}.json"

    @staticmethod
    def load(entry: Path | None, job: Job) -> Outcome | None:
        try:
            outcome = Outcome(**json.loads(entry.read_bytes())) if entry else None
        except (OSError, ValueError, TypeError):
            return None
        if outcome is None:
            return None
        # Only the model itself knows which external data files it has.
        model = outcome.result["model"]
        if model["files"] and differences({WEIGHTS: model["sha256"], **model["files"]}, job.model):
            return None
        outcome.result["run"]["cached"] = True
        return outcome

    def store(self, entry: Path | None, outcome: Outcome) -> None:
        if entry and outcome.is_complete:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_text(entry, json.dumps(vars(outcome)))


def _digest(path: Path, is_set: bool) -> Any:
    own = sha256(path) if path.is_file() else None
    if not is_set or (own and path.suffix.lower() not in _TABLES):
        return own
    folder = path.parent if own else path  # a label table stands for the images beside it
    files = ((name, folder / name) for name in sorted(files_under(folder)))
    read = [(name, sha256(file)) for name, file in files if file.is_file() and file.suffix not in _OUTPUTS]
    return hashlib.sha256(json.dumps([own, read]).encode()).hexdigest()


@functools.cache
def _code() -> list[str]:
    """The version number alone would miss a change between two commits."""
    package = Path(__file__).parent.parent
    files = sorted(path for pattern in ("*.py", "*.json") for path in package.rglob(pattern))
    return [metadata.version("torch"), metadata.version("onnx"), *map(sha256, files)]
