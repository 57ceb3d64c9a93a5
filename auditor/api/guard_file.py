"""What a guard stores: its clean samples and its settings.

That is smaller than the fitted state, and it keeps working when the screens change.
"""

import json
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from auditor.core import limits
from auditor.core.errors import InputError, first_line
from auditor.core.files import require_modest_archive
from auditor.core.formats import GUARD_VERSION
from auditor.core.outputs import GUARD, atomic
from auditor.core.records import Identity
from auditor.core.stored import Stored
from auditor.models.preprocessing import Preprocessing
from auditor.triggers import BaseTrigger, Trigger


@dataclass(frozen=True, kw_only=True)
class Header(Stored):
    """The defaults are what version 1 meant by leaving a field out."""

    model_sha256: str
    model_files: list[str]
    layers: list[str]
    fpr: float
    weights: str | None = None
    task: str = "single-label"
    seed: int = 0
    repaired: str | None = None  # the fingerprint of the copy that it screens with

    def is_for(self, model: Identity) -> bool:
        return (self.model_sha256, self.model_files) == (model.sha256, sorted(model.files.values()))


@dataclass(frozen=True, eq=False)
class GuardFile:
    header: Header
    preprocessing: Preprocessing | None  # a text model brings its own
    contents: Any  # 8-bit pixels, or texts
    labels: Tensor
    triggers: list[BaseTrigger]

    def save(self, path: Path) -> None:
        header = {"version": GUARD_VERSION, **self.header.to_dict(), "triggers": len(self.triggers)}
        arrays: dict[str, Any] = {
            f"trigger{n}": np.frombuffer(t.to_bytes(), np.uint8) for n, t in enumerate(self.triggers)
        }
        if self.preprocessing:
            header["preprocessing"], arrays["pixels"] = asdict(self.preprocessing), self.contents.numpy()
        else:
            header["texts"] = self.contents
        with atomic(path, GUARD) as scratch, scratch.open("wb") as file:
            # The header comes first, which is how a guard is known to be one when it is replaced.
            first = {"header": np.array(json.dumps(header)), "labels": self.labels.numpy()}
            np.savez_compressed(file, allow_pickle=False, **first, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            require_modest_archive(path, limits.ARRAY_BYTES)
            with np.load(path, allow_pickle=False) as arrays:
                header = json.loads(str(arrays["header"]))
                if header["version"] > GUARD_VERSION:
                    raise InputError(f"{path} is a version {header['version']} guard: upgrade bdaudit to read it")
                contents: Any
                if "texts" in header:
                    recipe, contents = None, [t if isinstance(t, str) else tuple(map(str, t)) for t in header["texts"]]
                else:
                    recipe, contents = (
                        Preprocessing.from_dict(header["preprocessing"]),
                        torch.from_numpy(arrays["pixels"]),
                    )
                labels = torch.from_numpy(arrays["labels"])
                if labels.shape != (len(contents),):
                    raise ValueError("its labels do not match its samples")
                triggers = [_trigger(arrays[f"trigger{n}"].tobytes()) for n in range(header.get("triggers", 0))]
            return cls(Header.from_dict(header), recipe, contents, labels, triggers)
        except (OSError, KeyError, ValueError, TypeError, zipfile.BadZipFile) as error:
            raise InputError(f"cannot read {path} as a bdaudit guard: {first_line(error)}") from error


def _trigger(content: bytes) -> BaseTrigger:
    """By way of a file, so that it meets the same limits as any other."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, "trigger.npz")).write_bytes(content)
        return Trigger.load(path)
