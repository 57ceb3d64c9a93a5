"""A screen to keep beside a model that is being served."""

import json
import os
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
import torch

from auditor.core import limits
from auditor.core.errors import InputError, first_line
from auditor.core.files import require_modest_archive
from auditor.core.formats import GUARD_VERSION
from auditor.core.outputs import GUARD, atomic
from auditor.core.pages import Row
from auditor.data.reading import batches
from auditor.loading.load import load_subject, open_model, stored_subject
from auditor.loading.options import ModelOptions
from auditor.models.opening import ModelSource
from auditor.models.preprocessing import Preprocessing
from auditor.screens.rows import screened_rows
from auditor.screens.screen import DEFAULT_FPR, Screen


class Guard:
    """The file holds the clean images and the settings, and is fitted again on loading.

    That is smaller than the fitted state, and it keeps working when the screens change.
    """

    def __init__(self, screen: Screen, layers: list[str], fpr: float) -> None:
        self._screen, self._layers = screen, layers
        self.fpr, self.threshold, self.caution = fpr, screen.threshold(fpr), screen.caution(fpr)

    @classmethod
    def fit(cls, model: ModelSource, clean: Any, *, fpr: float = DEFAULT_FPR, **options: Unpack[ModelOptions]) -> Self:
        return cls(Screen(load_subject(model, clean, options)), list(options.get("layers", ())), fpr)

    def check(self, images: Any) -> list[Row]:
        """One row for each image of any sample set, such as an array of raw pixels."""
        modality, size = self._screen.subject.modality, self._screen.subject.model.batch_size
        parts = batches(modality.open(images).samples, modality, size)
        return [row for batch in parts for row in screened_rows(self._screen, batch, self.threshold)[0]]

    def save(self, path: str | os.PathLike[str]) -> None:
        subject = self._screen.subject
        identity = subject.model.network.identity
        header = {
            "version": GUARD_VERSION,
            "model_sha256": identity.sha256,
            "model_files": sorted(identity.files.values()),
            "preprocessing": asdict(subject.modality.encoding),
            "weights": subject.model.network.chosen,
            "layers": self._layers,
            "fpr": self.fpr,
        }
        with atomic(Path(path), GUARD) as scratch, scratch.open("wb") as file:
            np.savez_compressed(
                file,
                allow_pickle=False,
                header=np.array(json.dumps(header)),
                pixels=subject.clean.stored.numpy(),
                labels=subject.labels.numpy(),
            )

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: ModelSource,
        *,
        arch: str | None = None,
        weights: str | None = None,
        trust_code: bool = False,
        device: str = "auto",
    ) -> Self:
        try:
            require_modest_archive(Path(path), limits.ARRAY_BYTES)
            with np.load(path, allow_pickle=False) as arrays:
                header = json.loads(str(arrays["header"]))
                if header["version"] > GUARD_VERSION:
                    raise InputError(f"{path} is a version {header['version']} guard: upgrade bdaudit to read it")
                pixels, labels = torch.from_numpy(arrays["pixels"]), torch.from_numpy(arrays["labels"])
            preprocessing = Preprocessing.from_dict(header["preprocessing"])
            expected, layers, fpr = (header["model_sha256"], header["model_files"]), header["layers"], header["fpr"]
        except (OSError, KeyError, ValueError, TypeError, zipfile.BadZipFile) as error:
            raise InputError(f"cannot read {path} as a bdaudit guard: {first_line(error)}") from error
        network = open_model(
            model, {"arch": arch, "trust_code": trust_code, "weights": header.get("weights") or weights}
        )
        if expected != (network.identity.sha256, sorted(network.identity.files.values())):
            raise InputError(f"{path} was fitted for another model (SHA-256 {expected[0]}): fit a new guard")
        return cls(Screen(stored_subject(network, preprocessing, device, layers, pixels, labels)), layers, fpr)
