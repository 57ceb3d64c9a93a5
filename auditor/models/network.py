"""What every model format provides: a function from the model's own input to its class scores."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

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

    @property
    def fingerprint(self) -> str:
        """One hash for all of its files. For a model in one file, that file's own."""
        hashes = "\n".join([self.sha256, *(self.files[name] for name in sorted(self.files))])
        return hashlib.sha256(hashes.encode()).hexdigest() if self.files else self.sha256

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"fingerprint": self.fingerprint}


@dataclass(frozen=True)
class Layer:
    """A hidden layer: the input of a convolution or of a dense layer, unless the user named another tensor."""

    name: str
    channels_last: bool


def token_feeds(ids: Tensor, padding_id: int) -> dict[str, Tensor]:
    present = ids >= 0
    return {
        "input_ids": ids.where(present, padding_id),
        "attention_mask": present.long(),
        "token_type_ids": torch.zeros_like(ids),
    }


class Network(ABC):
    identity: Identity
    hints: Hints
    layers: list[Layer]
    origin: Path | None = None  # the file or folder that it was read from
    takes_text: bool = False  # then inputs are token ids, with negative ones for padding
    padding_id: int = 0  # what the model is given in their place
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

    @abstractmethod
    def unfrozen(self) -> tuple["Network", list[Tensor]]:
        """A copy to train through `run`, and its weights."""

    @abstractmethod
    def frozen(self) -> "Network":
        """An ordinary network that holds this trained copy's weights."""
