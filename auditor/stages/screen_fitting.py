"""Fits a screen, with the help of what a scan or a repair has left: triggers, or a repaired copy."""

import logging
from collections.abc import Sequence

from auditor.core.errors import InputError, first_line
from auditor.evaluation.replay import require_fit
from auditor.loading.subject import Subject
from auditor.models.model import Model
from auditor.models.network import Network
from auditor.screens.screen import Screen, require_screenable
from auditor.screens.threshold import absence_caution, caution
from auditor.training.unlearning import unlearn
from auditor.triggers import BaseTrigger

_LEAST_AGREEMENT = 0.6
_log = logging.getLogger("auditor")


def announced_caution(subject: Subject, fpr: float) -> str | None:
    """Warns if the clean set cannot keep `fpr`."""
    if not 0 < fpr < 1:
        raise InputError(f"--fpr must be between 0 and 1, not {fpr:g}")
    classes = subject.task.classes
    cautions = caution(len(subject.labels), fpr), absence_caution(classes - len(subject.labels.unique()), classes)
    if warning := " ".join(filter(None, cautions)):
        _log.warning(warning)
    return warning or None


def fit_screen(subject: Subject, triggers: Sequence[BaseTrigger] = (), repaired: Network | None = None) -> Screen:
    require_screenable(subject)
    if triggers and repaired:
        raise InputError("give only one of --trigger and --repaired")
    if repaired:
        return Screen(subject, repaired=_as_copy(subject, repaired))
    return Screen(subject, repaired=_unlearned(subject, triggers) if triggers else None)


def _unlearned(subject: Subject, triggers: Sequence[BaseTrigger]) -> Model:
    for trigger in triggers:
        require_fit(subject, trigger)
    subject.model.run.say("unlearning the trigger in a copy, to screen with")
    with subject.model.run.seeded():
        return unlearn(subject, triggers)


def _as_copy(subject: Subject, network: Network) -> Model:
    """It is fed as the original is."""
    refusal = f"--repaired: {network.identity.path} is no repaired copy of this model"
    if network.medium != subject.modality.name:
        raise InputError(f"{refusal}: it takes {network.medium}s")
    network.move(subject.model.device)
    model = subject.model.with_network(network)
    try:
        outputs = model.outputs(subject.clean.inputs).cpu()
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"{refusal}: {first_line(error)}") from error
    if outputs.shape != subject.outputs.shape:
        raise InputError(f"{refusal}: it has {outputs.shape[1]} outputs")
    if (
        agreement := subject.task.agree(subject.task.answers(outputs), subject.answers).float().mean()
    ) < _LEAST_AGREEMENT:
        raise InputError(f"{refusal}: they agree on {agreement:.0%} of the clean set")
    return model
