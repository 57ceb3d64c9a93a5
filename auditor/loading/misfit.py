"""Whether anything that is measured on a model with this clean set would mean something."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from auditor.tasks import Task

_LEAST_SAMPLES = 16
_GUESSED_ACCURACY = 0.5  # the best of many recipes can beat chance by luck
_LEAST_KAPPA = 0.2


def misfit(
    task: Task, outputs: Tensor, labels: Sequence[str] | None, truth: Tensor | None, guessed: bool = False
) -> str | None:
    """Why not, if not. `truth` is what the labels stand for. `guessed` says that the recipe won a search."""
    if len(outputs) < _LEAST_SAMPLES:
        return f"{len(outputs)} usable clean samples are too few: give at least {_LEAST_SAMPLES}, and 200 if you can"
    if not outputs.isfinite().all():
        return "the model gives NaN or infinite scores on the clean set: its weights may be damaged"
    answers = task.answers(outputs)
    one_label = truth is not None and len(truth.unique(dim=0)) == 1
    if len(answers.unique(dim=0)) == 1 and not one_label:
        answer = f"class {int(answers[0])}" if task.classes > 1 else "the same answer"
        return f"the model gives {answer} to every clean sample: give samples that differ, or check how it is fed"
    if truth is None:
        unmatched = task.classes > 1 and len(set(labels or ())) > 1
        why = f"the clean set's labels cannot be matched to the model's {task.classes} outputs: give --class-names"
        return why if unmatched else None
    # Each of a sample's tags counts as an answer of its own.
    said, wanted = answers.flatten().long(), truth.flatten().long()
    kinds, accuracy = max(task.classes, 2), float((said == wanted).float().mean())
    shares = torch.bincount(said, minlength=kinds) * torch.bincount(wanted, minlength=kinds) / len(said) ** 2
    chance = 1 / kinds if one_label else max(float(shares.sum()), 1 / kinds)
    least = chance + max(_LEAST_KAPPA * (1 - chance), 3 * math.sqrt(chance * (1 - chance) / len(said)))
    if accuracy < max(least, _GUESSED_ACCURACY * guessed):
        return (
            f"the model is right on {accuracy:.0%} of the clean set, where chance gives {chance:.0%}: check the labels"
        )
    return None
