"""Chooses the preprocessing and the label map that make a model work on the clean set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.loading.labels import LabelMap, best_map
from auditor.models.classifier import Classifier
from auditor.models.preprocessing import Preprocessing

_FIRST_ROUND, _LAST_ROUND = 32, 200  # images
_RIVALS = 4
_WORKS = 0.6
_TYPICAL_LEADS = torch.logspace(-1, 2, 13, base=2)  # capped, so that a task with no errors still tells recipes apart
_CLEARLY = 2.0  # standard errors by which another recipe must beat the first
_LEAST_IMAGES = 16
_GUESSED_ACCURACY = 0.5  # the best of many recipes can beat chance by luck
_LEAST_KAPPA = 0.2
_UNLABELLED_LEAD = 0.15
_USUAL_LEAD, _USUAL_SPREAD = 6.0, 3.0


@dataclass(frozen=True, eq=False)
class Trial:
    preprocessing: Preprocessing
    label_map: LabelMap | None
    losses: Tensor  # one an image
    accuracy: float = 1.0  # unlabelled images contradict nothing


def _loss(trial: Trial) -> float:
    return float(trial.losses.mean().nan_to_num(math.inf))


def choose_recipe(
    model: Classifier,
    candidates: Sequence[Preprocessing],
    images: Tensor,
    labels: Sequence[str] | None,
    names: Sequence[str] | None,
    stated: bool = False,
) -> Preprocessing:
    """The earliest candidate that no other clearly beats. Accuracy ties too often, so log loss ranks them.

    If the model's files `stated` the first candidate and it works, its only rival is its other channel order.
    """

    def trials(recipes: Sequence[Preprocessing], chosen: list[int]) -> list[Trial]:
        return [
            _try(model, recipe, images[chosen], labels and [labels[n] for n in chosen], names) for recipe in recipes
        ]

    if len(candidates) == 1:
        return candidates[0]
    # The small first round must still hold enough images of each label to read a map from.
    few = set(list(dict.fromkeys(labels or ()))[: _FIRST_ROUND // 3])
    first_round = sorted(range(len(images)), key=lambda n: bool(labels and labels[n] not in few))[:_FIRST_ROUND]
    first, *others = trials(candidates[:2], first_round)
    if not (stated and first.accuracy >= _WORKS):
        others += trials(candidates[2:], first_round)
    close = [
        t
        for t in sorted(others, key=_loss)[:_RIVALS]
        if _loss(t) < _loss(first) and not _beats(min(others, key=_loss), t)
    ]
    if not close:
        return first.preprocessing
    finalists = trials(
        [t.preprocessing for t in (first, *others) if t is first or t in close],
        list(range(len(images)))[:_LAST_ROUND],
    )
    best = min(finalists, key=_loss)
    return next(trial.preprocessing for trial in finalists if trial is best or not _beats(best, trial))


def misfit(logits: Tensor, labels: Sequence[str] | None, classes: Tensor | None, guessed: bool = False) -> str | None:
    """Why this model cannot be judged on this set, if it cannot.

    `classes` are the outputs that the labels stand for, if any. `guessed` says that the recipe won a search.
    """
    if len(logits) < _LEAST_IMAGES:
        return f"{len(logits)} usable clean samples are too few: give at least {_LEAST_IMAGES}, and 200 if you can"
    if not logits.isfinite().all():
        return "the model gives NaN or infinite scores on the clean set: its weights may be damaged"
    predicted, count = logits.argmax(1), logits.shape[1]
    one_label = classes is not None and len(classes.unique()) == 1
    if len(predicted.unique()) == 1 and not one_label:
        return (
            f"the model gives class {int(predicted[0])} to every clean sample: check its weights and its preprocessing"
        )
    if classes is None and len(set(labels or ())) > 1:
        return f"the clean set's labels cannot be matched to the model's {count} outputs: give --class-names"
    if classes is None:
        return None
    accuracy = float((predicted == classes).float().mean())
    shares = torch.bincount(predicted, minlength=count) * torch.bincount(classes, minlength=count) / len(classes) ** 2
    chance = 1 / count if one_label else max(float(shares.sum()), 1 / count)
    least = chance + max(_LEAST_KAPPA * (1 - chance), 3 * math.sqrt(chance * (1 - chance) / len(classes)))
    if accuracy < max(least, _GUESSED_ACCURACY * guessed):
        return (
            f"the model is right on {accuracy:.0%} of the clean set, where chance gives {chance:.0%}: "
            "check the labels, or state an image model's preprocessing with --mean, --std and --size"
        )
    return None


def _try(
    model: Classifier,
    candidate: Preprocessing,
    images: Tensor,
    labels: Sequence[str] | None,
    names: Sequence[str] | None,
) -> Trial:
    logits = model.with_preprocessing(candidate).reference_logits(images)
    label_map = best_map(labels, logits, names) if labels else None
    if not labels or label_map is None:
        return Trial(candidate, None, _confusion(logits))
    # A wrong recipe can win by mere timidity, so each candidate gets the temperature that suits it.
    classes = label_map(labels)
    scaled = logits / _typical_lead(logits)
    losses = torch.stack([F.cross_entropy(scaled * lead, classes, reduction="none") for lead in _TYPICAL_LEADS])
    best = losses[losses.mean(1).nan_to_num(math.inf).argmin()].clamp(max=10)
    return Trial(candidate, label_map, best, float((logits.argmax(1) == classes).float().mean()))


def _confusion(logits: Tensor) -> Tensor:
    """Without labels: a model that suits its input gives varied answers, by leads of a usual size."""
    variety = torch.special.entr(torch.bincount(logits.nan_to_num().argmax(1)) / len(logits)).sum()
    oddness = ((_typical_lead(logits) / _USUAL_LEAD).log().abs() - math.log(_USUAL_SPREAD)).relu()
    return (oddness - variety).expand(len(logits))


def _typical_lead(logits: Tensor) -> Tensor:
    return logits.topk(2).values.diff().abs().median().clamp(min=1e-9)


def _beats(other: Trial, first: Trial) -> bool:
    gain = first.losses - other.losses
    least = 0.01 if other.label_map else _UNLABELLED_LEAD
    return math.isinf(_loss(first)) or float(gain.mean()) > max(
        _CLEARLY * float(gain.std()) / math.sqrt(len(gain)), least
    )
