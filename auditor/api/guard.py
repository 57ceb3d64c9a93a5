"""A screen to keep beside a model that is being served."""

import os
from pathlib import Path
from typing import Any, Self, Unpack

from auditor.api.guard_file import GuardFile, Header
from auditor.api.settings import Triggers, open_repaired, open_triggers
from auditor.core.errors import InputError
from auditor.core.pages import Row
from auditor.data.reading import batches
from auditor.loading.load import load_subject, open_model, stored_subject
from auditor.loading.options import ModelOptions
from auditor.loading.subject import Subject
from auditor.models.network import Network
from auditor.models.opening import ModelSource
from auditor.models.preprocessing import Preprocessing
from auditor.screens.rows import Judge
from auditor.screens.screen import DEFAULT_FPR
from auditor.stages.screen_fitting import announced_caution, fit_screen


class Guard:
    """Loading fits it again, from what its file holds."""

    def __init__(self, subject: Subject, file: GuardFile, repaired: Network | None) -> None:
        self._subject, self._file, self.fpr = subject, file, file.header.fpr
        self.caution = announced_caution(subject, self.fpr)
        self._judge = Judge(fit_screen(subject, file.triggers, repaired), self.fpr)
        self.threshold = self._judge.threshold

    @classmethod
    def fit(
        cls,
        model: ModelSource,
        clean: Any,
        *,
        fpr: float = DEFAULT_FPR,
        trigger: Triggers = (),
        repaired: ModelSource | None = None,
        **options: Unpack[ModelOptions],
    ) -> Self:
        triggers, copy = open_triggers(trigger), open_repaired(repaired, options)
        subject = load_subject(model, clean, options)
        network, encoding = subject.model.network, subject.modality.encoding
        header = Header(
            model_sha256=network.identity.sha256,
            model_files=sorted(network.identity.files.values()),
            layers=list(options.get("layers", ())),
            fpr=fpr,
            weights=network.chosen,
            task=subject.task.name,
            seed=subject.model.run.seed,
            repaired=_fingerprint(copy),
        )
        recipe = encoding if isinstance(encoding, Preprocessing) else None
        contents = subject.clean.stored if recipe else subject.contents
        return cls(subject, GuardFile(header, recipe, contents, subject.labels, triggers), copy)

    def check(self, images: Any) -> list[Row]:
        """One row for each input of any sample set, such as an array of raw pixels or a list of texts."""
        modality, size = self._subject.modality, self._subject.model.batch_size
        return [row for batch in batches(modality.open(images).samples, modality, size) for row in self._judge(batch)]

    def save(self, path: str | os.PathLike[str]) -> None:
        self._file.save(Path(path))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: ModelSource,
        *,
        repaired: ModelSource | None = None,
        arch: str | None = None,
        weights: str | None = None,
        trust_code: bool = False,
        device: str = "auto",
    ) -> Self:
        file = GuardFile.load(Path(path))
        header = file.header
        options: ModelOptions = {"arch": arch, "trust_code": trust_code, "weights": header.weights or weights}
        network, copy = open_model(model, options), open_repaired(repaired, options)
        if not header.is_for(network.identity):
            raise InputError(f"{path} was fitted for another model (SHA-256 {header.model_sha256}): fit a new guard")
        if header.repaired != _fingerprint(copy):
            wanted = (
                f"the repaired copy {header.repaired}: give it as `repaired`" if header.repaired else "no repaired copy"
            )
            raise InputError(f"{path} was fitted with {wanted}")
        options |= {"device": device, "layers": header.layers, "task": header.task, "seed": header.seed}
        return cls(stored_subject(network, file.preprocessing, file.contents, file.labels, options), file, copy)


def _fingerprint(network: Network | None) -> str | None:
    return network.identity.fingerprint if network else None
