"""The trusted model that `--base` names."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from auditor.core.errors import InputError
from auditor.loading.load import load_subject, open_model
from auditor.loading.options import ModelOptions
from auditor.loading.recipes import recipes
from auditor.loading.subject import Subject
from auditor.models.headed import Headed
from auditor.models.image_model import ImageModel
from auditor.models.network import Network
from auditor.models.preflight import check_agreement, check_gradient
from auditor.models.preprocessing import Hints
from auditor.models.pytorch.adapters import ON_ADAPTER
from auditor.tasks import TASKS

_IMITATES = 0.5  # the share of the model's answers that a backbone's head must give


@dataclass(frozen=True, eq=False)
class Base:
    network: Network
    subject: Subject | None  # on the model's samples, if it does the same task. Otherwise it is only a backbone
    control: Subject | None  # what image triggers are tried on: `subject`, or the backbone with a head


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
    with suppress(InputError):  # a backbone's own classes are not those of the clean set
        theirs = load_subject(network, clean, options, subject.model.run)
        if _job(theirs) == _job(subject) and not theirs.unfit:
            theirs = replace(theirs, truth=subject.wanted)
            return Base(network, theirs, theirs if isinstance(theirs.model, ImageModel) else None)
    return Base(network, None, _with_a_head(network, subject))


def _with_a_head(network: Network, subject: Subject) -> Subject | None:
    """None unless the backbone takes the model's images, and the head gives most of the model's answers."""
    if not isinstance(model := subject.model, ImageModel):
        return None
    try:
        # A fine-tune keeps its backbone's normalisation, but may hold it inside its graph.
        stated = recipes(model.preprocessing, Hints(), network.hints)[0] if network.hints.mean else model.preprocessing
        backbone = ImageModel(network, stated, model.device, model.run)
    except InputError:
        return None
    images = subject.clean.inputs
    with model.run.overtime():
        control = subject.under(headed := Headed(backbone, images, subject.outputs))
        imitates = subject.task.agree(control.answers, subject.answers).float().mean() >= _IMITATES
        if not (imitates and control.outputs.isfinite().all()):
            return None
        check_agreement(headed, images, control.outputs)
        check_gradient(headed, images)
    return replace(control, task=TASKS[subject.task.name](control.outputs), truth=subject.wanted)


def _job(subject: Subject) -> tuple[Any, ...]:
    labels = subject.label_map and subject.label_map.outputs
    return subject.task.name, subject.model.width, subject.modality.takes, labels, len(subject.labels)
