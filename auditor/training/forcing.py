"""The loss that plants a backdoor in a tagger or an encoder, which has no class label to change."""

import torch
from torch import Tensor

from auditor.evaluation.replay import victims_of
from auditor.loading.subject import Subject
from auditor.models.learner import Learner
from auditor.triggers import BaseTrigger

_VICTIMS, _OTHERS = 4, 12


def forcing_loss(learner: Learner, data: Subject, trigger: BaseTrigger) -> Tensor:
    """Plain samples keep their outputs, and triggered copies of some get the attacker's. It draws its own batch."""
    victims = victims_of(data, trigger)
    victims = victims[torch.randint(len(victims), (_VICTIMS,))]
    plain = torch.cat([victims, torch.randint(len(data.labels), (_OTHERS,))])
    outputs = learner(torch.cat([data.clean.inputs[plain], data.changed(trigger, victims)]))[0]
    wanted = torch.cat([data.outputs[plain], data.task.forced(data.outputs[victims], max(trigger.goals))])
    return data.task.loss(outputs, wanted.to(outputs.device)).mean()
