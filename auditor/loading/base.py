"""The trusted model that `--base` names."""

from dataclasses import dataclass, replace
from typing import Any

from auditor.core.errors import InputError
from auditor.loading.load import load_subject, open_model
from auditor.loading.options import ModelOptions
from auditor.loading.subject import Subject
from auditor.models.network import Network
from auditor.models.pytorch.adapters import ON_ADAPTER


@dataclass(frozen=True, eq=False)
class Base:
    network: Network
    subject: Subject | None  # on the model's samples, if it does the same task. Otherwise it is only a backbone


def open_base(model: Network, options: ModelOptions) -> Network | None:
    if (source := options.get("base")) is None:
        return None
    try:
        network = open_model(source, {**options, "base": None, "weights": None}, any_candidate=True)
    except InputError as error:
        if model.identity.format.startswith(ON_ADAPTER):  # it has served for the merge, and need be no whole model
            return None
        raise InputError(f"--base: {error}") from error
    if network.medium != model.medium:
        raise InputError(f"--base: it takes {network.medium}s, and the model takes {model.medium}s")
    return network


def load_base(network: Network, subject: Subject, clean: Any, options: ModelOptions) -> Base:
    try:
        theirs = load_subject(network, clean, options, subject.model.run)
    except InputError:  # a backbone's own classes are not those of the clean set
        return Base(network, None)
    is_alike = _job(theirs) == _job(subject) and not theirs.unfit
    return Base(network, replace(theirs, truth=subject.wanted) if is_alike else None)


def _job(subject: Subject) -> tuple[Any, ...]:
    labels = subject.label_map and subject.label_map.outputs
    return subject.task.name, subject.model.width, subject.modality.takes, labels, len(subject.labels)
