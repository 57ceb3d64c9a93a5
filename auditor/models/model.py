"""The only view of a model that the rest of the package has: inputs in, outputs and hidden layers out."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor

from auditor.core.errors import InputError
from auditor.models.devices import steady_kernels
from auditor.models.network import Layer, Network
from auditor.models.run import Run

MOST_LAYERS = 20
_COSTLY = 0.008


class Model(ABC):
    """Outputs are logits or an embedding, one row a sample. Hidden layers are (batch, channels, height, width)."""

    width: int  # of one sample's outputs
    layers: list[Layer]
    layer_shapes: dict[Layer, tuple[int, ...]]
    has_lone_output: bool  # then the outputs are two logits, made from it
    half_precision: bool
    cost = 0.0  # seconds of one core for one pass, forward and backward
    lanes = 1  # how many jobs may run on it at once
    _batch_size: int

    def __init__(self, network: Network, device: torch.device, run: Run) -> None:
        self.network, self.device, self.run = network, device, run
        self.gives_probabilities = False
        network.move(device)

    @property
    def batch_size(self) -> int:
        return max(self._batch_size >> self.run.halvings, 1)

    @property
    def is_costly(self) -> bool:
        return self.cost > _COSTLY

    def with_network(self, network: Network) -> Self:
        """The same architecture with other weights."""
        twin = copy.copy(self)
        twin.network = network
        return twin

    @abstractmethod
    def forward(self, inputs: Tensor, layers: Sequence[Layer] = (), fast: bool = False) -> tuple[Tensor, list[Tensor]]:
        """One differentiable batch. `fast` allows half precision, which suits a search but not evidence."""

    @abstractmethod
    def prepared(self, inputs: Tensor) -> Tensor:
        """What the network itself is given."""

    @abstractmethod
    def _reference(self, inputs: Tensor) -> Tensor: ...

    @torch.no_grad()
    def outputs(self, inputs: Tensor, fast: bool = False) -> Tensor:
        return self._in_batches(lambda batch: self._infer(batch, fast), inputs)

    @torch.no_grad()
    def reference(self, inputs: Tensor) -> Tensor:
        """Outputs from the original runtime, on the CPU. Every reported rate comes from here."""
        return self._in_batches(lambda batch: self._reference(batch).cpu(), inputs)

    def _in_batches(self, work: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        with steady_kernels(self.device):
            return self.run.within_memory(lambda: torch.cat(list(map(work, inputs.split(self.batch_size)))))

    def _infer(self, inputs: Tensor, fast: bool) -> Tensor:
        return self.forward(inputs, fast=fast)[0]

    def _as_logits(self, scores: Tensor) -> Tensor:
        scores = scores.float().flatten(1)
        if scores.shape[1] == 1:
            return torch.cat([-scores, scores], 1) / 2
        return (scores + 1e-37).log() if self.gives_probabilities else scores

    def _wanted_layers(self, names: Sequence[str]) -> list[Layer]:
        layers = {name: self.network.named_layer(name) for name in names}
        if unknown := [name for name, layer in layers.items() if layer is None]:
            examples = ", ".join(layer.name for layer in spread(self.network.layers, 3))
            raise InputError(f"--layers: the model has no layer {unknown[0]!r}; its layers include {examples}")
        return [layer for layer in layers.values() if layer] or self.network.layers


def spread(layers: Sequence[Layer], count: int, start: float = 0.0, stop: float = 1.0) -> list[Layer]:
    """Up to `count` layers, evenly spaced between two relative depths."""
    depths = torch.linspace(start, stop, count).tolist() if layers else []
    return list(dict.fromkeys(layers[round(depth * (len(layers) - 1))] for depth in depths))
