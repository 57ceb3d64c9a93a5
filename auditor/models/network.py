"""What every model format provides: a function from the model's own input to its scores or its embedding."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.core.records import Identity
from auditor.models.flow import Activation
from auditor.models.memory import is_out_of_memory
from auditor.models.outputs import Choice
from auditor.models.preprocessing import Hints
from auditor.models.readout import Readout, default_pooling
from auditor.models.settings import Settings
from auditor.models.shrinking import SHAPE_FAULTS, Shrinking
from auditor.models.tokenising import Tokenising

_TRIAL_SIDES = (32, 224, 28, 64, 128, 96, 256, 48, 40, 36, 160, 192, 299, 320, 384, 448, 512)


@dataclass(frozen=True)
class Layer:
    """A hidden layer: the input of a convolution or of a dense layer, unless the user named another tensor."""

    name: str
    channels_last: bool


@dataclass(frozen=True)
class Storage:
    """Where the parts of a model were found."""

    weights: Path
    settings: Settings


class Network(ABC):
    identity: Identity
    hints: Hints
    layers: list[Layer]
    notes: list[str]  # what the user should be told of how it was read
    origin: Path | None = None  # the file or folder that it was read from
    storage: Storage | None = None
    chosen: str | None = None  # its name among the candidates in `origin`
    alternatives: tuple[str, ...] = ()  # the other distinct candidates, as `open_network` takes them
    claimed_base: str | None = None  # the supplier's word
    takes_text: bool = False  # then inputs are token ids, with negative ones for padding
    tokenising: Tokenising | None = None
    fixed_length: int | None = None  # of a text, if the model takes no other
    padding_id: int = 0  # what the model is given in their place
    no_gradient: str | None = None  # why the network runs forward only
    quantised: bool = False
    is_reference_quicker: bool = False  # than `run` in full precision on a CPU, and it holds the same weights
    output_name: str | None = None
    rival_outputs: tuple[str, ...] = ()
    activation: Activation | None = None  # the final squashing that was looked through
    has_head: bool = True  # only reshaping, scaling or squashing follows its last weighted layer
    gives_logits: bool = False  # otherwise the outputs are examined for a softmax or a sigmoid
    readout: Readout | None = None
    operators: frozenset[str] = frozenset()  # of its graph, if it is stored as one

    @property
    def medium(self) -> str:
        return "text" if self.takes_text else "image"

    @abstractmethod
    def examine(self) -> None:
        """Settle whatever only running the model shows. `open_network` has done so."""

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
    def weights(self) -> dict[str, Tensor]:
        """As they are stored, on the CPU and in the order of their use."""

    @abstractmethod
    def unfrozen(self) -> tuple[Network, list[Tensor]]:
        """A copy to train through `run`, and its weights."""

    @abstractmethod
    def frozen(self) -> Network:
        """An ordinary network that holds this trained copy's weights."""

    def token_feeds(self, ids: Tensor) -> dict[str, Tensor]:
        segments = self.tokenising and self.tokenising.segments
        return {
            "input_ids": ids.where(ids >= 0, self.padding_id),
            "attention_mask": (ids >= 0).long(),
            "token_type_ids": segments.type_ids(ids) if segments else torch.zeros_like(ids),
            "position_ids": torch.arange(ids.shape[1], device=ids.device).expand(ids.shape),
        }

    def _trials(self) -> Iterator[Tensor]:
        """Smooth images of each shape that the model may take, the likeliest first."""
        if self.takes_text:
            yield from [torch.tensor([self.tokenising.encode("a short text").ids] * 2)] if self.tokenising else []
            return
        hints, random = self.hints, torch.Generator().manual_seed(0)
        guesses = [*([hints.usual_size] if hints.usual_size else []), *((side, side) for side in _TRIAL_SIDES)]
        for size in [hints.size] if hints.size else guesses:
            for channels in [hints.channels] if hints.channels else (3, 1):
                coarse = torch.rand(2, channels, 4, 4, generator=random) * (hints.scale or 1)
                yield F.interpolate(coarse, size, mode="bilinear")

    @torch.no_grad()
    def _run_once(self) -> None:
        """If no usual shape suits the model, the first real batch will show the same."""
        for x in self._trials():
            try:
                self.reference(x)
                return
            except SHAPE_FAULTS as error:
                if is_out_of_memory(error):
                    raise

    def _take_output(self, choice: Choice) -> None:
        self.output_name, self.rival_outputs = choice.output.name, choice.rivals
        self.activation = choice.ending.activation
        self.has_head = self.readout.has_head if self.readout else choice.ending.has_head
        self.gives_logits = self.readout.has_head if self.readout else choice.ending.gives_logits
        self.notes += choice.notes

    def _take_shrinking(self, shrinking: Shrinking) -> None:
        self.hints = replace(self.hints, size=shrinking.inner, shrinking=shrinking)
        self.notes.append(shrinking.describe())

    def _entering(self, x: Tensor) -> Tensor:
        return self.hints.shrinking.applied(x) if self.hints.shrinking else x

    def _leaving(self, output: Tensor, x: Tensor) -> Tensor:
        """One vector a sample."""
        holds_a_grid = sum(side > 1 for side in output.shape[1:]) > 1 and len(output) == len(x)
        if holds_a_grid and self.readout is None:
            pooling, description = default_pooling(output, x, self.output_name or "", self.has_head)
            self.readout, self.has_head, self.gives_logits = Readout(pooling), False, False
            self.hints = replace(self.hints, task="embedding", class_names=None)
            self.notes.append(f"A sample's embedding is taken to be {description}.")
        if self.readout:
            return self.readout(output, x)
        if output.dim() == 1 and len(output) % len(x) == 0:
            return output.reshape(len(x), -1)
        return output.flatten(1) if output.dim() > 2 else output
