"""A backbone with a linear head that imitates another model. It shows what that model's task gives any fine-tune."""

from torch import Tensor

from auditor.models.features import ridge
from auditor.models.image_model import ImageModel

_PENALTY = 0.3


class Headed(ImageModel):
    def __init__(self, backbone: ImageModel, images: Tensor, wanted: Tensor) -> None:
        vars(self).update(vars(backbone))
        weight, bias = ridge(backbone.reference(images).nan_to_num(0, 0, 0), wanted - wanted.mean(0), _PENALTY)
        self._weight, self._bias = weight.to(self.device), (bias + wanted.mean(0)).to(self.device)
        self.width = wanted.shape[1]

    def _as_logits(self, scores: Tensor) -> Tensor:
        return super()._as_logits(scores).to(self.device) @ self._weight + self._bias
