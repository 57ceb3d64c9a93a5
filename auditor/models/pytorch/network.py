"""A torch.nn.Module as a Network."""

import copy
import hashlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from auditor.core.errors import InputError
from auditor.models.network import Identity, Layer, Network, token_feeds
from auditor.models.preprocessing import Hints


class TorchNetwork(Network):
    """Works on a copy, so the caller's module keeps its mode, device and gradients."""

    def __init__(self, module: nn.Module, identity: Identity | None = None, hints: Hints | None = None) -> None:
        self.identity = identity or Identity(type(module).__name__, _weights_hash(module), "PyTorch module")
        self.module = copy.deepcopy(module).eval().requires_grad_(False).float()
        self._parts = dict(self.module.named_modules())
        weighted = {name: part for name, part in self._parts.items() if isinstance(part, nn.Conv2d | nn.Linear)}
        self._candidates = [Layer(name, isinstance(part, nn.Linear)) for name, part in weighted.items()]
        self._input_taps = set(weighted)
        self.layers = []
        first = next(iter(weighted.values()), None)
        channels = first.in_channels if isinstance(first, nn.Conv2d) and first.in_channels in (1, 3) else None
        self.hints = (hints or Hints()).over(Hints(channels=channels))
        self._memory_format: torch.memory_format | None = None

    def move(self, device: torch.device) -> None:
        self.module.to(device)

    def unfrozen(self) -> tuple["TorchNetwork", list[Tensor]]:
        twin = copy.deepcopy(self)
        return twin, list(twin.module.requires_grad_().parameters())

    def frozen(self) -> "TorchNetwork":
        self.module.requires_grad_(False).zero_grad()
        self.identity = replace(self.identity, sha256=_weights_hash(self.module), files={}, commit=None)
        return self

    def named_layer(self, name: str) -> Layer | None:
        known = [layer for layer in self._candidates if layer.name == name]
        return (
            known[0]
            if known
            else Layer(name, isinstance(self._parts[name], nn.LayerNorm))
            if name in self._parts
            else None
        )

    def reference(self, x: Tensor) -> Tensor:
        if self._memory_format is None:
            self._explore(x)
        return self.run(x)[0]

    def run(self, x: Tensor, layers: Sequence[Layer] = ()) -> tuple[Tensor, list[Tensor]]:
        scores, seen = self._record(x.contiguous(memory_format=self._memory_format or torch.contiguous_format), layers)
        if missing := [layer.name for layer in layers if layer not in seen]:
            raise InputError(f"layer {missing[0]} did not run")
        return scores, [seen[layer] for layer in layers]

    def _record(self, x: Tensor, layers: Sequence[Layer]) -> tuple[Tensor, dict[Layer, Tensor]]:
        seen: dict[Layer, Tensor] = {}

        def keep(layer: Layer, module: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> None:
            seen[layer] = inputs[0] if layer.name in self._input_taps else _scores(output).clone()

        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(self._parts[layer.name].register_forward_hook(partial(keep, layer)))
            if self.takes_text:
                feeds = token_feeds(x, self.padding_id)
                return _scores(self.module(input_ids=feeds["input_ids"], attention_mask=feeds["attention_mask"])), seen
            return _scores(self.module(x.clone())), seen  # a module may normalise its input in place

    def _explore(self, x: Tensor) -> None:
        """Put the layers in the order in which they run, and see whether the faster memory layout is safe."""
        seen = self._record(x.contiguous(), self._candidates)[1]
        self.layers = list({id(tensor): layer for layer, tensor in seen.items()}.values())[not self.takes_text :]
        try:
            self._record(x.contiguous(memory_format=torch.channels_last), ())
            self._memory_format = torch.channels_last
        except RuntimeError:  # the module calls .view() on a feature map, or takes text
            self._memory_format = torch.contiguous_format


def _scores(output: Any) -> Tensor:
    if isinstance(output, Mapping):
        output = output.get("logits", next(iter(output.values())))
    if isinstance(output, tuple | list):
        output = output[0]
    if not isinstance(output, Tensor):
        raise InputError(
            "not a classifier: it returns records, like a detector. Audit a model that gives one score a class"
        )
    return output[:, None] if output.dim() == 1 else output


def _weights_hash(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, value in module.state_dict().items():
        if isinstance(value, Tensor):
            digest.update(name.encode())
            digest.update(value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
