"""A screen to keep beside a model that is being served."""

import json
import os
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from auditor.api.screen import Row, fitted_screen, screened_rows
from auditor.core import limits
from auditor.core.errors import InputError, first_line
from auditor.core.files import atomic, require_modest_archive
from auditor.core.formats import GUARD_VERSION
from auditor.data.reading import batches
from auditor.data.sources import open_samples
from auditor.loading.preparation import ModelOptions, load_subject
from auditor.models.classifier import Classifier
from auditor.models.devices import choose_device
from auditor.models.opening import ModelSource, open_network
from auditor.models.preflight import check_agreement
from auditor.models.preprocessing import Preprocessing
from auditor.screens.screen import DEFAULT_FPR, Screen


class Guard:
    """The file holds the clean images and the settings, and is fitted again on loading.

    That is smaller than the fitted state, and it keeps working when the screens change.
    """

    def __init__(self, screen: Screen, pixels: Tensor, labels: Tensor, layers: list[str], fpr: float) -> None:
        self._screen, self._pixels, self._labels, self._layers = screen, pixels, labels, layers
        self.fpr, self.threshold, self.caution = fpr, screen.threshold(fpr), screen.caution(fpr)

    @classmethod
    def fit(cls, model: ModelSource, clean: Any, *, fpr: float = DEFAULT_FPR, **options: Any) -> Self:
        settings = ModelOptions(**options)
        subject = load_subject(model, clean, settings)
        if subject.model.medium == "text":
            raise InputError("a guard takes an image model: for texts, use auditor.screen")
        return cls(fitted_screen(subject), subject.clean.stored, subject.labels, list(settings.layers), fpr)

    def check(self, images: Any) -> list[Row]:
        """One row for each image of any sample set, such as an array of raw pixels."""
        model = self._screen.model
        parts = batches(open_samples(images).samples, model.preprocessing, model.batch_size)
        return [row for batch in parts for row in screened_rows(self._screen, batch, self.threshold)[0]]

    def save(self, path: str | os.PathLike[str]) -> None:
        model = self._screen.model
        identity = model.network.identity
        header = {
            "version": GUARD_VERSION,
            "model_sha256": identity.sha256,
            "model_files": sorted(identity.files.values()),
            "preprocessing": asdict(model.preprocessing),
            "layers": self._layers,
            "fpr": self.fpr,
        }
        with atomic(Path(path)) as scratch, scratch.open("wb") as file:
            np.savez_compressed(
                file,
                allow_pickle=False,
                header=np.array(json.dumps(header)),
                pixels=self._pixels.numpy(),
                labels=self._labels.numpy(),
            )

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: ModelSource,
        *,
        arch: str | None = None,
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
            stored = header["preprocessing"]
            preprocessing = Preprocessing(**stored | {name: tuple(stored[name]) for name in ("size", "mean", "std")})
            expected, layers, fpr = (header["model_sha256"], header["model_files"]), header["layers"], header["fpr"]
        except (OSError, KeyError, ValueError, TypeError, zipfile.BadZipFile) as error:
            raise InputError(f"cannot read {path} as a bdaudit guard: {first_line(error)}") from error
        network = open_network(model, arch, trust_code)
        if expected != (network.identity.sha256, sorted(network.identity.files.values())):
            raise InputError(f"{path} was fitted for another model (SHA-256 {expected[0]}): fit a new guard")
        classifier, images = Classifier(network, preprocessing, choose_device(device), layers), pixels / 255
        check_agreement(classifier, images, classifier.reference_logits(images))
        return cls(Screen(classifier, images, labels), pixels, labels, layers, fpr)
