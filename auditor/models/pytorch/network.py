"""A torch.nn.Module as a Network."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from auditor.core.errors import InputError
from auditor.models.convolution import quicken
from auditor.models.lanes import for_this_lane
from auditor.models.memory import is_out_of_memory
from auditor.models.network import Identity, Layer, Network
from auditor.models.outputs import REMEDY, Output, choose_output
from auditor.models.preprocessing import Hints
from auditor.models.pytorch.tracing import Detour, Entrance, ReachedWeights, Trace
from auditor.models.readout import Readout
from auditor.models.resampling import Resampling, Size
from auditor.models.shrinking import SHAPE_FAULTS, UNFAITHFUL, find_shrinking, is_faithful

Call = Callable[[nn.Module, Any], Any]  # of a module and its images, or its token feeds


def plain_call(module: nn.Module, images: Tensor) -> Any:
    return module(images)


@dataclass(frozen=True)
class Built:
    """A module with its weights loaded, and what is known of how it is served."""

    module: nn.Module
    name: str
    hints: Hints
    notes: tuple[str, ...] = ()
    call: Call = plain_call
    takes_text: bool = False
    readout: Readout | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)  # what its checkpoint may call its parts


class TorchNetwork(Network):
    def __init__(self, built: Built, identity: Identity, output: str | None = None) -> None:
        """It takes the module over."""
        self.identity, self.notes = identity, list(built.notes)
        self.module = built.module.eval().requires_grad_(False).float()
        quicken(self.module)
        self.takes_text, self.readout, self._call, self._wanted = built.takes_text, built.readout, built.call, output
        self.aliases = built.aliases
        self._parts = dict(self.module.named_modules())
        weighted = {name: part for name, part in self._parts.items() if isinstance(part, nn.Conv2d | nn.Linear)}
        self._candidates = [Layer(name, isinstance(part, nn.Linear)) for name, part in weighted.items()]
        self._input_taps = set(weighted)
        self.layers = []
        first = next(iter(weighted.values()), None)
        channels = first.in_channels if isinstance(first, nn.Conv2d) and first.in_channels in (1, 3) else None
        self.hints = built.hints.over(Hints(channels=channels))
        self._memory_format: torch.memory_format | None = None  # until it has run
        self._squashes = 0  # the logits go into this squashing call, counted from the last
        self._unused: set[str] = set()

    @classmethod
    def of_module(cls, module: nn.Module, output: str | None = None) -> TorchNetwork:
        """Works on a copy, so the caller's module keeps its mode, device and gradients."""
        identity = Identity(type(module).__name__, _weights_hash(module), "PyTorch module")
        return cls(Built(copy.deepcopy(module).cpu(), identity.path, Hints()), identity, output)

    def examine(self) -> None:
        if not self.takes_text:
            self._skip_shrinking()
        self._run_once()

    def move(self, device: torch.device) -> None:
        self.module.to(device)
        if self.readout:
            self.readout.to(device)

    def weights(self) -> dict[str, Tensor]:
        weights = self.module.named_parameters()
        return {name: weight.cpu() for name, weight in weights if name not in self._unused}

    def unfrozen(self) -> tuple[TorchNetwork, list[Tensor]]:
        twin = copy.copy(self)
        twin.module = copy.deepcopy(self.module)
        twin._parts = dict(twin.module.named_modules())
        used = [weight for name, weight in twin.module.named_parameters() if name not in self._unused]
        return twin, [weight.requires_grad_() for weight in used if weight.is_floating_point()]

    def frozen(self) -> TorchNetwork:
        self.module.requires_grad_(False).zero_grad()
        self.identity = replace(self.identity, sha256=_weights_hash(self.module), files={}, commit=None)
        return self

    def named_layer(self, name: str) -> Layer | None:
        if name not in self._parts:
            return None
        return Layer(name, isinstance(self._parts[name], nn.Linear | nn.LayerNorm))

    def reference(self, x: Tensor) -> Tensor:
        return self.run(x)[0]

    def run(self, x: Tensor, layers: Sequence[Layer] = ()) -> tuple[Tensor, list[Tensor]]:
        entering = self._entering(x)
        if self._memory_format is None:
            self._explore(entering[:2].detach())
        entering = entering.contiguous(memory_format=self._memory_format or torch.contiguous_format)
        detour = Detour(self.hints.shrinking is not None, self._squashes)
        outputs, seen = self._record(entering, layers, [detour] if self.hints.shrinking or self._squashes else [])
        if missing := [layer.name for layer in layers if layer not in seen]:
            raise InputError(f"layer {missing[0]} did not run")
        scores = detour.squashed[0] if self._squashes else outputs[str(self.output_name)]
        return self._leaving(scores, x), [seen[layer] for layer in layers]

    def _record(
        self, x: Tensor, layers: Sequence[Layer] = (), watchers: Sequence[Any] = ()
    ) -> tuple[dict[str, Tensor], dict[Layer, Tensor]]:
        """The module's outputs by name, and its hidden layers."""
        seen: dict[Layer, Tensor] = {}

        def keep(layer: Layer, module: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> None:
            seen[layer] = inputs[0] if layer.name in self._input_taps else next(_named_tensors(output))[1].clone()

        module = for_this_lane(self.module)
        parts = dict(module.named_modules()) if layers else {}
        with ExitStack() as stack:
            for layer in layers:
                stack.enter_context(parts[layer.name].register_forward_hook(partial(keep, layer)))
            for watcher in watchers:
                stack.enter_context(watcher)
            # A module may normalise its input in place.
            result = self._call(module, self.token_feeds(x) if self.takes_text else x.clone())
        return dict(_named_tensors(result)), seen

    @torch.no_grad()
    def _explore(self, x: Tensor) -> None:
        """Choose the output, put the layers in running order, and see whether the faster memory layout is safe."""
        x = x.contiguous()
        trace, skips = Trace(x), self.hints.shrinking is not None
        outputs, seen = self._record(x, self._candidates, [Detour(skips, 0), trace])
        described = [Output(name, trace.name_of(value), tuple(value.shape[1:])) for name, value in outputs.items()]
        if not described:
            raise InputError(f"not a classifier: it returns no scores and no embedding. {REMEDY}")
        choice = choose_output(trace.flow, described, self._wanted)
        self._take_output(choice)
        self._squashes = trace.squashes_from(choice.ending.logits) if self.activation else 0
        feeding = trace.flow.upstream(choice.ending.logits) | {""}
        weights = self.module.named_parameters()
        self._unused = {name for name, weight in weights if feeding.isdisjoint(trace.made_with[id(weight)])}
        taps = {id(h): layer for layer, h in seen.items() if len(outputs) == 1 or trace.name_of(h) in feeding}
        self.layers = list(taps.values())[not self.takes_text :]
        self._memory_format = torch.contiguous_format
        if not self.takes_text:
            try:
                self._record(x.contiguous(memory_format=torch.channels_last), (), [Detour(skips, 0)])
                self._memory_format = torch.channels_last
            except RuntimeError as error:  # the module calls .view() on a feature map
                if is_out_of_memory(error):
                    raise

    def _skip_shrinking(self) -> None:
        try:
            shrinking = find_shrinking(self.hints.size, self._steps_at)
        except SHAPE_FAULTS as error:
            if is_out_of_memory(error):
                raise
            return
        if shrinking and is_faithful(shrinking, self._served, self._shortened, self._trials()):
            self._take_shrinking(shrinking)
        elif shrinking:
            self.notes.append(UNFAITHFUL)

    def _served(self, x: Tensor) -> list[Tensor]:
        """Raises if some of the input goes round the resampling."""
        trace = Trace(x)
        outputs = self._record(x, (), [trace])[0].values()
        if not all(set(trace.resampled) <= set(trace.flow.entrance(trace.name_of(value))) for value in outputs):
            raise ValueError("the input takes another path too")
        return [self._first_layer_input(x, [Entrance()]), *outputs]

    def _shortened(self, x: Tensor) -> list[Tensor]:
        outputs = self._record(x, (), [Detour(True, 0)])[0].values()
        return [self._first_layer_input(x, [Entrance(), Detour(True, 0)]), *outputs]

    @torch.no_grad()
    def _steps_at(self, size: Size) -> tuple[Resampling, ...]:
        entrance, device = Entrance(), next(self.module.parameters(), torch.empty(0)).device
        self._first_layer_input(torch.zeros(1, self.hints.channels or 3, *size, device=device), [entrance])
        return tuple(entrance.steps)

    def _first_layer_input(self, x: Tensor, watchers: Sequence[Any]) -> Tensor:
        try:
            self._record(x, (), watchers)
        except ReachedWeights as stop:
            return stop.seen
        raise ValueError("the module has no weighted layer")


def _named_tensors(output: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(output, Tensor):
        yield from [(name or "output", output)] if output.is_floating_point() and output.dim() else []
    elif isinstance(output, Mapping | tuple | list):
        keys = output if isinstance(output, Mapping) else getattr(output, "_fields", range(len(output)))
        for key, item in zip(keys, output.values() if isinstance(output, Mapping) else output, strict=True):
            yield from _named_tensors(item, f"{name}.{key}" if name else str(key))
    elif hasattr(output, "__dataclass_fields__"):
        yield from _named_tensors(vars(output), name)


def _weights_hash(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, value in module.state_dict().items():
        if isinstance(value, Tensor):
            digest.update(name.encode())
            digest.update(value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
