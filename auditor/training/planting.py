"""The table of attacks. Each trains a backdoor into a copy of a model, and draws from torch's global seed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from auditor.loading.subject import Subject
from auditor.models.model import Model
from auditor.search.effort import Effort
from auditor.training import image_attacks, text_attacks
from auditor.training.implanting import plant_recipe
from auditor.training.order import Order
from auditor.triggers import BaseTrigger

TOOK = 0.8  # the ASR from which a backdoor counts as planted
_USUAL_STEPS, LONG_STEPS, _TEXT_STEPS = 1000, 3000, 200
_SHORT = 5  # a first try has this many times fewer steps


@dataclass(frozen=True)
class Attack:
    plant: Callable[[Subject, Order], tuple[Model, BaseTrigger]]
    medium: str
    steps: int
    options: tuple[str, ...]  # the fields of an Order that a user may set for it
    is_simplified: bool = False
    classes: int = 1  # the fewest that it needs. A tagger and an encoder count as having one

    def suits(self, subject: Subject) -> bool:
        return self.medium == subject.modality.name and subject.task.classes >= self.classes

    def schedules(self, subject: Subject, from_scratch: bool) -> tuple[int, ...]:
        """Steps, to try in turn. A large image model is mostly pretrained, and learns a trigger far sooner."""
        if from_scratch:
            return (LONG_STEPS,)
        is_large = self.medium == "image" and Effort.for_cost(subject.model.cost).share < 1
        return (self.steps // _SHORT, self.steps) if is_large else (self.steps,)


def _image(recipe: Callable[..., image_attacks.Backdoor], steps: int, *options: str, **more: object) -> Attack:
    return Attack(partial(plant_recipe, recipe), "image", steps, ("from_scratch", *options), **more)  # type: ignore[arg-type]


_text = partial(Attack, medium="text", steps=_TEXT_STEPS, options=("phrase",))
ATTACKS = {
    "badnets": _image(image_attacks.badnets, _USUAL_STEPS),
    "blend": _image(image_attacks.blend, _USUAL_STEPS, "strength"),
    "wanet": _image(image_attacks.wanet, LONG_STEPS, "strength", classes=2),
    "iad": _image(image_attacks.iad, LONG_STEPS, is_simplified=True, classes=2),
    "tact": _image(image_attacks.tact, _USUAL_STEPS, "source", classes=3),
    "ssdt": _image(image_attacks.ssdt, LONG_STEPS, "source", is_simplified=True, classes=3),
    "feature": _image(image_attacks.feature, LONG_STEPS, "strength", is_simplified=True, classes=2),
    "composite": _image(image_attacks.composite, _USUAL_STEPS, "source", is_simplified=True, classes=3),
    "ep": _text(text_attacks.embedding_poisoning),
    "dfep": _text(text_attacks.data_free_poisoning),
    "word": _text(partial(text_attacks.data_poisoning, words=1)),
    "phrase": _text(partial(text_attacks.data_poisoning, words=3)),
}


def likeliest_victim(labels: Tensor, target: int) -> int:
    """The best stocked class other than the target."""
    return int(torch.bincount(labels[labels != target], minlength=1).argmax())
