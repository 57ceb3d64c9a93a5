"""Whether a model is an exact copy of its base, so that no search could tell the two apart.

An fp16 or int8 copy is not exact: a backdoor can be built to wake when its weights are rounded.
"""

import torch
from torch import Tensor

from auditor.loading.subject import Subject
from auditor.models.lineage import are_exact

_TOLERANCE = 2e-3  # of the outputs' spread; two runtimes add up in different orders
_NOISES = (0.3, 3.0, 30.0, 300.0)


def is_exact_copy(subject: Subject, base: Subject) -> bool:
    if not are_exact(subject.model.network.weights(), base.model.network.weights()):
        return False
    if not _agree(subject.outputs, base.outputs):
        return False
    inputs = subject.clean.inputs[:4]
    if not inputs.is_floating_point():
        return subject.modality.encoding.splits_as(base.modality.encoding)
    # An export folds batch norm into the kernels, where it cannot be compared. A channel that it has put to sleep on
    # clean images wakes under noise that is louder than any image.
    noise = torch.randn(inputs.shape, generator=subject.model.run.random("identity"))
    return all(_agree(*(each.model.reference(inputs + level * noise) for each in (subject, base))) for level in _NOISES)


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    return bool((ours - theirs).abs().max() <= _TOLERANCE * theirs.std())
