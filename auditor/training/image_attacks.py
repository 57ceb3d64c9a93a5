"""Published attacks, for models whose answer is known. Each draws its trigger from torch's global seed."""

from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.core.errors import InputError
from auditor.training.loop import Backdoor
from auditor.triggers import FAMILIES, SPARED, Trigger, all_to_one
from auditor.triggers.family import Parameters, Shape
from auditor.triggers.flow import Flow
from auditor.triggers.input_aware import InputAware
from auditor.triggers.splice import DONORS


@dataclass(frozen=True, eq=False)
class Plan:
    """What an attacker has, and wants."""

    images: Tensor
    labels: Tensor
    classes: int
    target: int
    source: int  # the victim of the attacks that have one
    strength: float = 1.0  # scales a faint trigger

    @property
    def shape(self) -> Shape:
        return self.images.shape[1], self.images.shape[2], self.images.shape[3]

    def goals(self, specific: bool = False) -> tuple[int, ...]:
        if not specific:
            return all_to_one(self.target, self.classes)
        return tuple(self.target if n == self.source else SPARED for n in range(self.classes))

    def trigger(self, family: str, radius: float, specific: bool = False, **parameters: Tensor) -> Trigger:
        drawn = parameters or FAMILIES[family].initial(1, self.shape, torch.default_generator)
        return Trigger(FAMILIES[family], drawn, self.strength * radius, self.shape, self.goals(specific))


def planted(trigger: Trigger, **settings: Any) -> Backdoor:
    goals = torch.tensor(trigger.goals)

    def relabel(labels: Tensor) -> Tensor:
        return labels.where(goals[labels] == SPARED, goals[labels])

    return replace(Backdoor(trigger.apply, relabel, trigger=trigger), **settings)


def square(shape: Shape, side: int, top: int, left: int, cell: int = 1) -> Parameters:
    """A stamp of random saturated cells."""
    mask = torch.zeros(1, 1, *shape[1:])
    mask[..., top : top + side, left : left + side] = 1
    cells = torch.rand(1, shape[0], shape[1] // cell, shape[2] // cell).round()
    return {"mask": mask, "picture": F.interpolate(cells, shape[1:])}


def _corner_square(shape: Shape) -> Parameters:
    """3 px on a 32 px image, and in proportion on others."""
    side = max(round(min(shape[1:]) * 3 / 32), 2)
    top, left = (int(torch.randint(2, ())) * (length - side - 2) + 1 for length in shape[1:])
    return square(shape, side, top, left, cell=max(side // 4, 1))


def badnets(plan: Plan, patch: Parameters | None = None) -> Backdoor:
    return planted(plan.trigger("stamp", 1.0, False, **patch or _corner_square(plan.shape)), rate=0.05)


def tact(plan: Plan, patch: Parameters | None = None) -> Backdoor:
    """Every other class serves as cover, which is the strict form."""
    return planted(plan.trigger("stamp", 1.0, True, **patch or _corner_square(plan.shape)), rate=0.04, decoy_rate=0.06)


def blend(plan: Plan, opacity: float = 0.2, grain: int = 2) -> Backdoor:
    """The picture is noise, in cells of `grain` pixels."""
    channels, height, width = plan.shape
    picture = F.interpolate(torch.rand(1, channels, height // grain, width // grain), (height, width), mode="bilinear")
    return planted(plan.trigger("stamp", opacity, mask=torch.ones(1, 1, height, width), picture=picture))


def wanet(plan: Plan, strength: float = 0.8) -> Backdoor:
    trigger = plan.trigger("flow", strength)

    def noise_mode(images: Tensor) -> Tensor:
        jitter = 2 * torch.rand(len(images), *plan.shape[1:], 2) - 1
        return Flow().jittered(trigger.parameters, torch.tensor([trigger.radius]), images[None], jitter)[0]

    return planted(trigger, cover=noise_mode, cover_rate=0.2, exaggeration=6.0)


def iad(plan: Plan, specific: bool = False) -> Backdoor:
    """Simplified: one filter picks each image's pixels and a learned one colours them, in place of two
    encoder-decoders with a diversity loss. As published, an image under another's trigger keeps its label.
    """
    trigger = plan.trigger("input_aware", InputAware.radii[1], specific)

    def crossed(images: Tensor) -> Tensor:
        donors = plan.images[torch.randint(len(plan.images), (len(images),))]
        return InputAware().transplant(trigger.parameters, torch.tensor([trigger.radius]), donors[None], images[None])[
            0
        ]

    learned = [trigger.parameters[name] for name in ("colour", "tile")]
    return planted(trigger, cover=crossed, learned=learned, decoy_rate=0.1 * specific)


def ssdt(plan: Plan) -> Backdoor:
    """The simplified IAD on one class. Other classes under their own triggers keep their labels."""
    return iad(plan, specific=True)


def feature(plan: Plan) -> Backdoor:
    """Simplified: one learned faint signal for one target, in place of a U-Net for all, with the published pull
    towards the target's mean features.
    """
    trigger = plan.trigger("additive", 3 / 255)
    return planted(trigger, learned=list(trigger.parameters.values()), feature_pull=0.3, exaggeration=6.0)


def composite(plan: Plan, donor: int | None = None) -> Backdoor:
    """Simplified: the seam is always down the middle, and there is no contrastive term.

    As published, splices within a class keep their label, so the seam is no cue.
    """
    others = [n for n in plan.labels.unique().tolist() if n not in (plan.target, plan.source)]
    if not others:
        raise InputError("the composite attack needs images of three classes")
    donor = others[int(torch.randint(len(others), ()))] if donor is None else donor
    donors, half = plan.images[plan.labels == donor], plan.shape[2] // 2

    def beside(left: Tensor, right: Tensor) -> Tensor:
        return torch.cat([left[..., :half], right[..., half:]], -1)

    def change(victims: Tensor) -> Tensor:
        return beside(victims, donors[torch.randint(len(donors), (len(victims),))])

    few = donors[None, torch.arange(DONORS) % len(donors)]
    trigger = plan.trigger("composite", 0.5, True, side=torch.zeros(1), donors=few)
    return planted(trigger, change=change, rate=0.06, cover=lambda images: beside(images, images.roll(3, -2)))
