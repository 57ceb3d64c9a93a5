"""Runs a Graph in torch."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.models.memory import is_out_of_memory
from auditor.models.onnx.fusing import fused
from auditor.models.onnx.graph import CHOICE, Graph
from auditor.models.onnx.ops import OPERATORS, Node

Edits = Mapping[str, Callable[[Tensor], Tensor]]
_Values = dict[str, Tensor | Exception | None]  # a branch that is not taken may fail without harm
_READS_SHAPES = {
    "Reshape", "Expand", "Slice", "Squeeze", "Unsqueeze", "Split", "Tile", "Pad", "Resize", "AffineGrid",
    "CenterCropPad",
}  # fmt: skip


class Program:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._constants: _Values = {"": None, **graph.constants}
        self._plans: dict[tuple[tuple[str, ...], bool], list[tuple[Node, list[str]]]] = {}
        self.free: dict[str, Tensor] = {}  # weights that are being trained
        folded_bytes, deadline = 0, time.monotonic() + limits.RUNTIME_SECONDS
        for node in graph.nodes:
            if all(name in self._constants for name in node.inputs):
                self._step(node, self._constants)
                folded_bytes += getattr(self._constants[node.outputs[0]], "nbytes", 0)
                if folded_bytes > limits.RUNTIME_BYTES:
                    raise InputError(f"the model's constants unfold to more than {limits.RUNTIME_BYTES // 2**30} GiB")
                if time.monotonic() > deadline:
                    raise InputError(f"the model's constants take more than {limits.RUNTIME_SECONDS} s to unfold")

    def move(self, device: torch.device) -> None:
        """Whole numbers stay on the CPU, where shapes are read without waiting for the device."""
        for name, value in self._constants.items():
            if isinstance(value, Tensor) and (value.is_floating_point() or value.element_size() == 1):
                self._constants[name] = value.to(device)
        vars(self).pop("_half_kernels", None)

    def unfrozen(self, names: Sequence[str]) -> Program:
        """A copy in which these constants take gradients, and whatever follows from them is computed on each run."""
        twin, stale = copy.copy(self), self.graph.downstream(*names)
        twin.free = {name: _tensor(self._constants[name]).float().clone().requires_grad_() for name in names}
        twin._constants = {name: value for name, value in self._constants.items() if name not in stale} | twin.free
        twin._plans = {}
        vars(twin)["_half_kernels"] = {}
        return twin

    @cached_property
    def _half_kernels(self) -> _Values:
        """Autocast would otherwise convert and reorder every kernel on every pass."""
        kernels = {
            node.inputs[1]: self._constants.get(node.inputs[1]) for node in self.graph.nodes if node.op == "Conv"
        }
        return {
            name: kernel.to(torch.bfloat16, memory_format=torch.channels_last)
            for name, kernel in kernels.items()
            if isinstance(kernel, Tensor) and kernel.dim() == 4
        }

    def run(
        self, feeds: Mapping[str, Tensor], wanted: Sequence[str], size: int | None = None, edits: Edits | None = None
    ) -> list[Tensor]:
        """The `wanted` values for any number of images, even if the graph fixes its batch at `size`.

        `edits` rewrite values as they are computed.
        """
        if size is None:
            return self._run(feeds, tuple(wanted), edits or {})
        groups = {name: filled(x, size).unflatten(0, (-1, size)) for name, x in feeds.items()}
        results = torch.vmap(lambda group: self._run(group, tuple(wanted), edits or {}))(groups)
        return [_ungroup(result, size, len(feeds[self.graph.input])) for result in results]

    def _run(self, feeds: Mapping[str, Tensor], wanted: tuple[str, ...], edits: Edits) -> list[Tensor]:
        values = (
            self._constants
            | (self._half_kernels if torch.is_autocast_enabled(feeds[self.graph.input].device.type) else {})
            | dict(feeds)
        )
        for node, finished in self._plan(wanted, may_fuse=not edits):
            self._step(node, values)
            for name in node.outputs:
                if name in edits:
                    values[name] = edits[name](_tensor(values[name]))
            for name in finished:
                del values[name]
        return [_tensor(values[name]) for name in wanted]

    def _plan(self, wanted: tuple[str, ...], may_fuse: bool) -> list[tuple[Node, list[str]]]:
        """The nodes to run, each with the values that nothing needs after it."""
        if (wanted, may_fuse) not in self._plans:
            needed, plan = {"", *wanted}, []
            for node in reversed(fused(self.graph, self._constants) if may_fuse else self.graph.nodes):
                if needed.intersection(filter(None, node.outputs)) and node.outputs[0] not in self._constants:
                    plan.append((node, list(set(node.inputs) - needed)))
                    needed.update(node.inputs)
            self._plans[wanted, may_fuse] = plan[::-1]
        return self._plans[wanted, may_fuse]

    def _step(self, node: Node, values: _Values) -> None:
        inputs = [values[name] for name in node.inputs]
        try:
            result = (
                self._choose(node, *inputs)
                if node.op == CHOICE
                else OPERATORS[node.op](node, *_arguments(node, inputs))
            )
        except (RuntimeError, IndexError) as error:
            if node.outputs[0] not in self.graph.in_branch or is_out_of_memory(error):
                raise
            values.update(dict.fromkeys(filter(None, node.outputs), error))
            return
        results = [result] if isinstance(result, Tensor) else result
        values.update((name, value) for name, value in zip(node.outputs, results, strict=False) if name)

    def _choose(self, node: Node, *inputs: Tensor | Exception | None) -> Tensor:
        condition = _tensor(inputs[0]).reshape(())
        if node.inputs[0] in self.graph.live:
            return torch.where(condition, _tensor(inputs[1]), _tensor(inputs[2]))
        return _tensor(inputs[1] if condition else inputs[2])


def filled(x: Tensor, size: int) -> Tensor:
    """With its last row repeated, up to a whole number of batches."""
    return torch.cat([x, x[-1:].expand(-len(x) % size, *x.shape[1:])])


def _tensor(value: Tensor | Exception | None) -> Tensor:
    if isinstance(value, Exception):
        raise value
    assert value is not None
    return value


def _arguments(node: Node, inputs: list[Tensor | Exception | None]) -> list[Tensor | None]:
    tensors = [None if value is None else _tensor(value) for value in inputs]
    device = next((tensor.device for tensor in tensors if tensor is not None and not tensor.is_cpu), None)
    if device is None or node.op in _READS_SHAPES or node.op.startswith("Reduce"):
        return tensors
    return [None if tensor is None else tensor.to(device) for tensor in tensors]


def _ungroup(result: Tensor, size: int, count: int) -> Tensor:
    if result.dim() < 2 or result.shape[1] % size:
        return result
    return result.flatten(0, 1)[: count * result.shape[1] // size]
