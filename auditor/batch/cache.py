"""Finished scans, kept under a key made of everything that could change them."""

import functools
import hashlib
import json
import logging
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from auditor.batch.job import Job, packed, unpacked
from auditor.core.errors import InputError
from auditor.core.files import sha256
from auditor.core.outputs import JSON, make_folder, write_text
from auditor.core.results import AuditResult, Result
from auditor.loading.inputs import input_files
from auditor.models.places import locate

_log = logging.getLogger("auditor")


class Cache:
    """A `private` one also keys on each file's inode, so that a stranger's download cannot bring entries along."""

    def __init__(self, folder: Path, with_samples: bool = True, private: bool = False) -> None:
        self._folder, self._with_samples, self._private = folder, with_samples, private
        self._hash = functools.cache(sha256)  # many jobs share a clean set

    def entry(self, job: Job) -> Path | None:
        """None if some input cannot be read, which the scan will explain."""
        key: list[Any] = [_code(), job.model, self._with_samples, sorted((k, str(v)) for k, v in job.settings.items())]
        try:
            models = [locate(model)[0] for model in (job.model, job.settings.get("base")) if model]
            files = input_files(models, job.settings.values())
            files += [sibling for file in files if file.suffix == ".py" for sibling in file.parent.glob("*.py")]
            for file in sorted(filter(Path.is_file, set(files))):
                key += [str(file), self._hash(file), *([file.stat().st_ino, file.stat().st_ctime_ns] * self._private)]
        except OSError, InputError:
            return None
        return self._folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()}.json"

    @staticmethod
    def load(entry: Path | None) -> AuditResult | None:
        try:
            result = unpacked(entry.read_bytes()) if entry else None
        except OSError, ValueError, LookupError, TypeError:
            return None
        return replace(result, run=replace(result.run, cached=True)) if isinstance(result, AuditResult) else None

    def store(self, entry: Path | None, result: Result) -> None:
        """A scan that broke or ran out of time may do better next time, so it is not kept."""
        if not (entry and isinstance(result, AuditResult)) or any(c.status == "failed" for c in result.checks.values()):
            return
        try:
            make_folder(self._folder)
            write_text(entry, packed(result if self._with_samples else result.without_samples()), JSON)
        except InputError as error:
            _log.warning("the result is not cached: %s", error)


@functools.cache
def _code() -> list[str]:
    """The version number alone would miss a change between two commits."""
    package = Path(__file__).parent.parent
    files = sorted(path for pattern in ("*.py", "*.json") for path in package.rglob(pattern))
    return [metadata.version("torch"), metadata.version("onnx"), *map(sha256, files)]
