"""trojanzoo's own Neural Cleanse, on a model that bdaudit has loaded. It needs `pip install trojanzoo`."""

from types import SimpleNamespace
from typing import Any

import matplotlib.cm
import torch.nn.functional as F
from torch import Tensor

from auditor.loading.subject import Subject
from benchmarks.published_cleanse import plain_forward

EPOCHS, _BATCH = 10, 96  # its defaults; an epoch is the whole training set, for one class


class _Model:
    """The part of trojanzoo's model class that its search calls."""

    def __init__(self, subject: Subject) -> None:
        self._forward = plain_forward(subject)

    def __call__(self, images: Tensor) -> Tensor:
        return self._forward(images)

    def get_data(self, batch: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return batch

    def loss(self, images: Tensor, labels: Tensor, _output: Tensor) -> Tensor:
        return F.cross_entropy(_output, labels)


def neural_cleanse(subject: Subject) -> Any:
    """Ready for `optimize_mark`, which then runs one epoch of the clean set."""
    vars(matplotlib.cm)["get_cmap"] = matplotlib.colormaps.get_cmap  # trojanzoo imports a name that matplotlib dropped
    from trojanvision.defenses import NeuralCleanse  # noqa: PLC0415
    from trojanvision.marks import Watermark  # noqa: PLC0415

    images = subject.clean.inputs
    mark = Watermark(data_shape=list(images.shape[1:]), mark_height=images.shape[2], mark_width=images.shape[3])
    batches = list(zip(images.split(_BATCH), subject.labels.split(_BATCH), strict=True))
    return NeuralCleanse(
        attack=SimpleNamespace(mark=mark, add_mark=mark.add_mark),
        dataset=SimpleNamespace(loader={"train": batches}),
        model=_Model(subject),
        original=True,
        defense_remask_epoch=1,
    )
