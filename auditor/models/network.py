"""What every model format provides: a function from the model's own input to its class scores."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from auditor.models.preprocessing import Hints


@dataclass(frozen=True)
class Identity:
    path: str
    sha256: str
    format: str
    files: dict[str, str] = field(default_factory=dict)  # the other files that hold weights, with their hashes
    commit: str | None = None


@dataclass(frozen=True)
class Layer:
    """A hidden layer: the input of a convolution or of a dense layer, unless the user named another tensor."""

    name: str
    channels_last: bool


class Network(ABC):
    identity: Identity
    hints: Hints
    layers: list[Layer]
    no_gradient: str | None = None  # why the network runs forward only
    gives_logits: bool = False  # otherwise the outputs are examined for a softmax or a sigmoid
    quantised: bool = False

    @abstractmethod
    def run(self, x: Tensor, layers: Sequence[Layer] = ()) -> tuple[Tensor, list[Tensor]]:
        """Scores and hidden layers of a preprocessed NCHW batch, differentiable unless `no_gradient` says why not."""

    @abstractmethod
    def reference(self, x: Tensor) -> Tensor:
        """Scores from the runtime that the model would be deployed on, in full precision."""

    @abstractmethod
    def named_layer(self, name: str) -> Layer | None: ...

    @abstractmethod
    def move(self, device: torch.device) -> None: ...
