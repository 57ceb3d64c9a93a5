"""An ONNX file as a Network: torch gives the gradients, onnxruntime is the reference."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.core.errors import InputError, first_line
from auditor.core.files import sha256
from auditor.models.memory import is_out_of_memory
from auditor.models.network import Identity, Layer, Network
from auditor.models.onnx import rewriting
from auditor.models.onnx.entrance import observed_steps, resampling_nodes
from auditor.models.onnx.file import read_onnx
from auditor.models.onnx.graph import CHOICE, Graph
from auditor.models.onnx.hidden import hidden_layers, layer_at
from auditor.models.onnx.ops import Unsupported
from auditor.models.onnx.program import Edits, Program
from auditor.models.onnx.roles import flow_of
from auditor.models.onnx.runtime import Runtime
from auditor.models.onnx.signature import fed_inputs, model_input, sides_of
from auditor.models.onnx.weights import stored_weights, weight_names, with_values
from auditor.models.outputs import Output, choose_output
from auditor.models.preprocessing import Hints
from auditor.models.readout import Readout
from auditor.models.resampling import Resampling, Size
from auditor.models.shrinking import LARGE_SIZES, UNFAITHFUL, find_shrinking, is_faithful
from auditor.models.tokenising import PADDING

_TORCH_FAULTS = (Unsupported, RuntimeError, ArithmeticError, AssertionError, TypeError, ValueError, LookupError)
_GRAPH_FAULTS = (ValueError, TypeError, LookupError, StopIteration)


class OnnxNetwork(Network):
    """`proto` is the file's own model. What runs is a working copy of it, where it needs rewriting."""

    _runtimes: dict[tuple[str, ...], Runtime]
    _program: Program | None
    _proven: bool  # it has run, so that a later fault is no fault of the graph

    def __init__(
        self,
        model: onnx.ModelProto,
        identity: Identity,
        stated: Hints | None = None,
        output: str | None = None,
        token_readout: Readout | None = None,
    ) -> None:
        self.proto, self.identity, self.notes = model, identity, []
        try:
            working = rewriting.with_logits_exposed(rewriting.with_score_outputs(model))
            self._input = model_input(working)
            if self._input.reshape is not None:
                working = rewriting.with_four_axes(working, self._input)
                self._input = replace(self._input, name=fed_inputs(working)[0].name)
            self._adopt(working)
            self._choose_output(output, token_readout)
        except _GRAPH_FAULTS as error:
            raise InputError(f"{Path(identity.path).name} is not a valid ONNX graph: {first_line(error)}") from error
        self.hints = self._input.hints.over(Hints(class_names=rewriting.mapped_class_names(model)))
        self.hints = self.hints.over(stated or Hints())
        self.takes_text, self.fixed_length = bool(self._input.token_inputs), self._input.fixed_length
        self.layers = hidden_layers(self.graph, self.output, [v.name for v in working.graph.output], self.takes_text)
        self.operators = frozenset(node.op for node in self.graph.nodes)
        self.quantised = any("Quantize" in node.op for node in self.graph.nodes)
        # An If on the image takes one branch for the whole batch, so images must not share one.
        branches = any(node.op == CHOICE and node.inputs[0] in self.graph.live for node in self.graph.nodes)
        self._fixed_batch = self._input.fixed_batch or (1 if branches else None)

    @classmethod
    def open(
        cls, path: Path, stated: Hints | None = None, output: str | None = None, token_readout: Readout | None = None
    ) -> OnnxNetwork:
        model, data_files = read_onnx(path)
        return cls(model, Identity(str(path), sha256(path), "ONNX", data_files), stated, output, token_readout)

    def examine(self) -> None:
        if not self.takes_text:
            self._skip_shrinking()
        if not self._gives_vectors:
            self._run_once()

    def weights(self) -> dict[str, Tensor]:
        return stored_weights(self._working, self.graph)

    def unfrozen(self) -> tuple[OnnxNetwork, list[Tensor]]:
        assert self._program is not None
        twin = copy.copy(self)
        twin.is_reference_quicker = False
        twin._program = self._program.unfrozen(weight_names(self._working, self.graph))
        return twin, list(twin._program.free.values())

    def frozen(self) -> OnnxNetwork:
        assert self._program is not None
        twin, trained = copy.copy(self), self._program.free
        twin.proto = with_values(self.proto, trained)
        twin._adopt(twin.proto if self._working is self.proto else with_values(self._working, trained))
        digest = hashlib.sha256(twin.proto.SerializeToString()).hexdigest()
        twin.identity = replace(self.identity, sha256=digest, files={}, commit=None)
        return twin

    def move(self, device: torch.device) -> None:
        if self._program:
            self._program.move(device)
        if self.readout:
            self.readout.to(device)

    def named_layer(self, name: str) -> Layer | None:
        known = [layer for layer in self.layers if layer.name == name]
        return known[0] if known else layer_at(self.graph, name) if name in self.graph.live else None

    @property
    def runs_in_torch(self) -> bool:
        return self._program is not None

    def run_forward_only(self, reason: str) -> None:
        self._program, self.no_gradient = None, reason

    def reference(self, x: Tensor) -> Tensor:
        return self._leaving(self._on_runtime(x, (self.output,))[0], x)

    def run(self, x: Tensor, layers: Sequence[Layer] = ()) -> tuple[Tensor, list[Tensor]]:
        wanted = (self.output, *(layer.name for layer in layers))
        try:
            scores, *hidden = self.values(x, wanted) if self._program else self._on_runtime(x, wanted)
        except _TORCH_FAULTS as error:
            if self._proven or not self._program or is_out_of_memory(error):
                raise
            batch = self._fixed_batch
            self.reference(x)  # if that fails too, the fault is the input's
            if self._fixed_batch == batch:
                self.run_forward_only(f"the graph does not run in torch: {first_line(error)}")
            return self.run(x, layers)
        self._proven = True
        if self._input.reshape is not None:  # a graph with no batch axis runs the images' vectors together
            hidden = [value.reshape(len(x), -1) if value.dim() == 1 else value for value in hidden]
        return self._leaving(scores, x), hidden

    def values(self, x: Tensor, wanted: Sequence[str], edits: Edits | None = None) -> list[Tensor]:
        """Any values of the graph, in torch."""
        assert self._program is not None
        return self._program.run(self._feeds(x), wanted, self._fixed_batch, edits)

    def _adopt(self, working: onnx.ModelProto) -> None:
        self._working, self.graph = working, Graph(working, self._input.name)
        self._runtimes, self._program, self._proven, self.is_reference_quicker = {}, None, False, True
        if self.graph.unsupported:
            self.no_gradient = f"there is no gradient for {', '.join(sorted(self.graph.unsupported))}"
            return
        try:
            self._program = Program(self.graph)
        except _TORCH_FAULTS as error:
            if is_out_of_memory(error):
                raise
            self.run_forward_only(f"the graph does not run in torch: {first_line(error)}")

    def _choose_output(self, wanted: str | None, token_readout: Readout | None) -> None:
        shapes = {value.name: sides_of(value) for value in self._working.graph.output}
        outputs = [Output(name, name, tuple(sides[1:]) if sides else None) for name, sides in shapes.items()]
        tokens = [output for output in outputs if len(output.shape or ()) == 2]
        if token_readout and tokens:
            outputs, self.readout = tokens[:1], token_readout
        flow = flow_of(self.graph)
        choice = choose_output(flow, outputs, wanted)
        self._take_output(choice)
        self.output, self._gives_vectors = choice.ending.logits, choice.output.is_vector
        self._resamplers = resampling_nodes(self.graph, flow.entrance(self.output))

    def _skip_shrinking(self) -> None:
        if not (self._resamplers and self._program):
            return
        whole, short = copy.copy(self), copy.copy(self)
        whole._program = Program(self.graph)  # its own, which stays on the CPU
        try:
            shrinking = find_shrinking(self.hints.size, whole._steps_at)
            if shrinking is None:
                return
            skipped = observed_steps(self._resamplers, whole._values_at, shrinking.outer or LARGE_SIZES[0])
        except _TORCH_FAULTS as error:
            if is_out_of_memory(error):
                raise
            return
        short._adopt(rewriting.without_nodes(self._working, skipped))
        compared = (self.output, self._resamplers[-1].outputs[0])
        served, shortened = (partial(network._on_runtime, wanted=compared) for network in (whole, short))
        if is_faithful(shrinking, served, shortened, self._trials()):
            self._adopt(short._working)
            self._fixed_batch = whole._fixed_batch
            self._take_shrinking(shrinking)
        else:
            self.notes.append(UNFAITHFUL)

    def _steps_at(self, size: Size) -> tuple[Resampling, ...]:
        return tuple(observed_steps(self._resamplers, self._values_at, size).values())

    def _values_at(self, size: Size, wanted: Sequence[str]) -> list[Tensor]:
        assert self._program is not None
        return self._program.run(
            self._feeds(torch.zeros(self._fixed_batch or 1, self.hints.channels or 3, *size)), wanted
        )

    def _feeds(self, x: Tensor) -> dict[str, Tensor]:
        if self.takes_text:
            feeds = self.token_feeds(F.pad(x, (0, (self.fixed_length or x.shape[1]) - x.shape[1]), value=PADDING))
            return {name: feeds[name] for name in self._input.token_inputs}
        x = self._entering(x).contiguous(memory_format=torch.channels_last)
        return {self._input.name: x.permute(0, 2, 3, 1) if self._input.channels_last else x}

    def _on_runtime(self, x: Tensor, wanted: tuple[str, ...]) -> list[Tensor]:
        if wanted not in self._runtimes:
            self._runtimes[wanted] = Runtime(self._working, wanted)
        try:
            return self._runtimes[wanted](self._feeds(x), self._fixed_batch)
        except RuntimeError as error:
            if self._fixed_batch or self._proven or is_out_of_memory(error):
                raise
            self._runtimes[wanted](self._feeds(x[:1]), None)
            self._fixed_batch = 1  # the input claims any batch size, but the graph was traced with one image
            return self._on_runtime(x, wanted)
