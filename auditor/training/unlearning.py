"""Unlearns triggers, by the method of the model's modality. Draws from torch's global seed."""

from collections.abc import Callable, Sequence
from typing import Any

from auditor.loading.subject import Subject
from auditor.models.model import Model
from auditor.training import image_unlearning, text_unlearning
from auditor.training.filtering import Poison
from auditor.triggers import BaseTrigger

_METHODS: dict[str, Callable[[Subject, Any, Poison | None, int | None], Model]] = {
    "image": image_unlearning.unlearn,
    "text": text_unlearning.unlearn,
}


def unlearn(
    data: Subject, triggers: Sequence[BaseTrigger], poison: Poison | None = None, steps: int | None = None
) -> Model:
    return _METHODS[data.modality.name](data, triggers, poison, steps)
