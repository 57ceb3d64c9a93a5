"""An ONNX file as a Network: torch gives the gradients, onnxruntime is the reference."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx
import torch
from torch import Tensor

from auditor.core.errors import InputError, first_line
from auditor.core.files import sha256
from auditor.models.network import Identity, Layer, Network
from auditor.models.onnx.file import read_onnx
from auditor.models.onnx.graph import CHOICE, Graph
from auditor.models.onnx.ops import Unsupported
from auditor.models.onnx.program import Edits, Program
from auditor.models.onnx.runtime import Runtime
from auditor.models.onnx.signature import before_squashing, model_input, score_output
from auditor.models.onnx.weights import weight_names, with_values

_TORCH_FAULTS = (Unsupported, RuntimeError, TypeError, ValueError, IndexError, KeyError)


class OnnxNetwork(Network):
    def __init__(self, model: onnx.ModelProto, identity: Identity) -> None:
        self.proto, self.identity = model, identity
        self._input = model_input(self.proto)
        self.hints, self.takes_text = self._input.hints, bool(self._input.token_inputs)
        self.fixed_length = self._input.fixed_length
        try:
            self.graph = Graph(self.proto, self._input.name)
        except (ValueError, TypeError, StopIteration) as error:
            raise InputError(f"{Path(identity.path).name} is not a valid ONNX graph: {first_line(error)}") from error
        output = score_output(self.proto, self.graph)
        logits = before_squashing(self.graph, output)
        self.output, self.gives_logits = logits or output, logits is not None
        self.layers = self._hidden_layers()
        self.quantised = any("Quantize" in node.op for node in self.graph.nodes)
        self._runtimes: dict[tuple[str, ...], Runtime] = {}
        self._program: Program | None = None
        self._proven = False
        # An If on the image takes one branch for the whole batch, so images must not share one.
        branches = any(node.op == CHOICE and node.inputs[0] in self.graph.live for node in self.graph.nodes)
        self._fixed_batch = self._input.fixed_batch or (1 if branches else None)
        if self.graph.unsupported:
            self.no_gradient = f"there is no gradient for {', '.join(sorted(self.graph.unsupported))}"
        else:
            try:
                self._program = Program(self.graph)
            except _TORCH_FAULTS as error:
                self.run_forward_only(f"the graph does not run in torch: {first_line(error)}")

    @classmethod
    def open(cls, path: Path) -> "OnnxNetwork":
        model, data_files = read_onnx(path)
        return cls(model, Identity(str(path), sha256(path), "ONNX", data_files))

    def unfrozen(self) -> tuple["OnnxNetwork", list[Tensor]]:
        assert self._program is not None
        twin = copy.copy(self)
        twin._program = self._program.unfrozen(weight_names(self.proto, self.graph))
        return twin, list(twin._program.free.values())

    def frozen(self) -> "OnnxNetwork":
        assert self._program is not None
        model = with_values(self.proto, self._program.free)
        digest = hashlib.sha256(model.SerializeToString()).hexdigest()
        twin = OnnxNetwork(model, replace(self.identity, sha256=digest, files={}, commit=None))
        twin._fixed_batch, twin.origin, twin.padding_id = self._fixed_batch, self.origin, self.padding_id
        return twin

    def move(self, device: torch.device) -> None:
        if self._program:
            self._program.move(device)

    def named_layer(self, name: str) -> Layer | None:
        known = [layer for layer in self.layers if layer.name == name]
        return known[0] if known else self._layer(name) if name in self.graph.live else None

    @property
    def runs_in_torch(self) -> bool:
        return self._program is not None

    def run_forward_only(self, reason: str) -> None:
        self._program, self.no_gradient = None, reason

    def reference(self, x: Tensor) -> Tensor:
        try:
            scores = self._on_runtime(x, (self.output,))[0]
        except RuntimeError:
            if self._fixed_batch or self._proven:
                raise
            self._on_runtime(x[:1], (self.output,))
            self._fixed_batch = 1  # the input claims any batch size, but the graph was traced with one image
            return self.reference(x)
        return scores[:, None] if scores.dim() == 1 else scores

    def run(self, x: Tensor, layers: Sequence[Layer] = ()) -> tuple[Tensor, list[Tensor]]:
        wanted = (self.output, *(layer.name for layer in layers))
        try:
            scores, *hidden = self.values(x, wanted) if self._program else self._on_runtime(x, wanted)
        except _TORCH_FAULTS as error:
            if self._proven or not self._program:
                raise
            self.run_forward_only(f"the graph does not run in torch: {first_line(error)}")
            return self.run(x, layers)
        self._proven = True
        return scores[:, None] if scores.dim() == 1 else scores, hidden

    def values(self, x: Tensor, wanted: Sequence[str], edits: Edits | None = None) -> list[Tensor]:
        """Any values of the graph, in torch."""
        assert self._program is not None
        return self._program.run(self._input.feeds(x, self.padding_id), wanted, self._fixed_batch, edits)

    def _on_runtime(self, x: Tensor, wanted: tuple[str, ...]) -> list[Tensor]:
        if wanted not in self._runtimes:
            self._runtimes[wanted] = Runtime(self.proto, wanted)
        return self._runtimes[wanted](self._input.feeds(x, self.padding_id), self._fixed_batch)

    def _hidden_layers(self) -> list[Layer]:
        """The exposed outputs, if there are enough of them; otherwise those and every weighted node's input."""
        graph = self.graph
        trunk = [
            node for node in graph.upstream([self.output], live_only=True) if node.outputs[0] not in graph.in_branch
        ]
        weighted = [node for node in trunk if graph.is_weighted(node)]
        found = {
            node.inputs[0]: Layer(node.inputs[0], graph.is_dense(node)) for node in weighted[not self.takes_text :]
        }
        before_head = {name for node in graph.upstream(found, live_only=True) for name in node.outputs}
        exposed = [self._through_identity(value.name) for value in self.proto.graph.output]
        chosen = {name: found.get(name) or self._layer(name) for name in exposed if name in before_head}
        layers = chosen | dict(list(found.items())[-1:]) if len(chosen) >= 4 else found | chosen
        return [layers[name] for node in trunk for name in node.outputs if name in layers]

    def _through_identity(self, name: str) -> str:
        while (node := self.graph.producer.get(name)) and node.op == "Identity":
            name = node.inputs[0]
        return name

    def _layer(self, name: str) -> Layer:
        weighted = [node for node in self.graph.upstream([name], live_only=True) if self.graph.is_weighted(node)]
        return Layer(name, bool(weighted) and self.graph.is_dense(weighted[-1]))
