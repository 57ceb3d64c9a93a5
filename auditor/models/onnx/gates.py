"""Finds backdoors that are wired into the graph.

A gate is a side path from the image that joins the main path, stays silent on clean images, and takes over the
prediction when it is forced. Squeeze-and-excitation and attention are never silent; masks do not depend on the image;
and a quantiser's range or a spatial transformer's grid only says how to read the main path.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from auditor.models.memory import is_out_of_memory
from auditor.models.model import Model
from auditor.models.onnx.graph import Graph
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.onnx.ops import Node

_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Sign"}
_IMAGES = 48
_SILENT_SHARE = 0.9  # a careless gate fires on a few clean images too
_SILENT_RANGE = 1e-3
_FAINT_EFFECT = 0.02  # of the logits' spread
_FORCES = (1.0, -1.0, 30.0, -30.0, 1e4, -1e4)
_MOST_FORCED = 24
_TAKEOVER = 0.5
_COLOUR = 4  # a constant with more values than one colour has is a pattern

Edit = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Gate:
    nodes: tuple[str, ...]  # the side path, then the nodes where it joins
    forced: str
    target: int | None  # None if it sends each class somewhere else
    hits: int
    total: int
    silent: bool  # otherwise it is merely faint on clean images


def find_gates(model: Model, network: OnnxNetwork, inputs: Tensor) -> list[Gate]:
    graph = network.graph
    bench = _Bench(network, model.prepared(inputs[:_IMAGES]))
    gates: list[Gate] = []
    for path, joins in _side_paths(graph, network.output):
        silent = bench.silent_values(path)
        suspects = _suspects(graph, bench, path, joins, silent)
        names = tuple(dict.fromkeys(node.name for node in (*path, *joins)))
        suspects = list(dict.fromkeys(suspects[: _MOST_FORCED // 2] + suspects[-_MOST_FORCED // 2 :]))
        trials = [Gate(names, name, *bench.force(name, edit), name in silent) for edit in _edits() for name in suspects]
        # The gentlest force that takes over is the likeliest to be what the trigger does.
        gates += [
            gate
            for gate in trials
            if gate.hits >= 0.95 * max(max(t.hits / t.total for t in trials), _TAKEOVER) * gate.total
        ][:1]
    return gates


def _suspects(graph: Graph, bench: _Bench, path: list[Node], joins: list[Node], silent: set[str]) -> list[str]:
    """The values of a side path that are worth forcing."""
    made = [node.outputs[0] for node in path]
    ends = sorted({name for join in joins for name in join.inputs}.intersection(made))
    upstream = graph.upstream(join.outputs[0] for join in joins)
    late = any(graph.is_weighted(node) and node.outputs[0] not in made for node in upstream)
    if not silent.intersection(ends):
        weightless = not any(map(graph.is_weighted, path))
        return [name for name in ends if late and weightless and bench.is_faint(name)]
    # Before the first layer, a path that holds no pattern is range handling, such as dividing by the largest pixel.
    if not late and not bench.holds_pattern(upstream):
        return []
    # A branch whose weights are all zero is silent too, but nothing can ever fire it.
    roots = [node for node in path if node.outputs[0] in silent and not silent.intersection(node.inputs)]
    return [] if all(map(graph.is_weighted, roots)) else [name for name in made if name in silent]


def _side_paths(graph: Graph, output: str) -> list[tuple[list[Node], list[Node]]]:
    """Each side path with the nodes where it joins. Paths that share a node are one path."""
    groups: list[tuple[set[str], list[Node]]] = []
    for join, side, main in _joins(graph, output):
        own = {node.outputs[0] for node in graph.upstream([side], True)} - {
            node.outputs[0] for node in graph.upstream([main], True)
        }
        # When one gate joins twice, the second join finds the gate upstream of the main path as well.
        touching = [
            group for group in groups if group[0] & (own | {n for name in own for n in graph.producer[name].inputs})
        ]
        groups = [group for group in groups if group not in touching]
        groups.append(
            (own.union(*(names for names, _ in touching)), [*(j for _, joins in touching for j in joins), join])
        )
    return [([node for node in graph.nodes if node.outputs[0] in names], joins) for names, joins in groups if names]


def _joins(graph: Graph, output: str) -> Iterator[tuple[Node, str, str]]:
    """(node, side value, main value), where the side has weights or a comparison that are all its own."""
    weights: dict[str, int] = {graph.input: 0}  # bit sets of the weighted nodes and the comparisons upstream
    tests: dict[str, int] = {graph.input: 0}
    for index, node in enumerate(graph.upstream([output], live_only=True)):
        inputs = [name for name in node.inputs if name in weights]
        if not inputs:
            continue
        for side in inputs if node.op != "GridSample" else ():
            main = max(
                (name for name in inputs if name != side), key=lambda name: weights[name].bit_count(), default=None
            )
            if main is None or side == graph.input:
                continue
            apart = not weights[side] & weights[main] and weights[side].bit_count() <= weights[main].bit_count()
            if apart or (tests[side] & ~tests[main] and weights[side].bit_count() <= weights[main].bit_count()):
                yield node, side, main
        weight, test = graph.is_weighted(node) << index, (node.op in _COMPARISONS) << index
        for name in inputs:
            weight, test = weight | weights[name], test | tests[name]
        for name in node.outputs[:1] if node.op == "DynamicQuantizeLinear" else node.outputs:
            weights[name], tests[name] = weight, test


def _edits() -> list[Edit]:
    def shift(force: float, value: Tensor) -> Tensor:
        return ~value if value.dtype == torch.bool else (value + force).to(value.dtype)

    return [partial(shift, force) for force in _FORCES]


class _Bench:
    """Runs the graph on clean images, with one value replaced."""

    def __init__(self, network: OnnxNetwork, x: Tensor) -> None:
        self._network, self._x = network, x

    @torch.no_grad()
    def silent_values(self, path: list[Node]) -> set[str]:
        names = [node.outputs[0] for node in path if node.outputs[0] not in self._network.graph.in_branch]
        # One image at a time, since a gate may pool over the batch.
        runs = (self._network.values(image, names) for image in self._x.split(1))
        usual = [value.double() for value in next(runs)]
        same = [
            [bool(((v - u).abs() <= _SILENT_RANGE).all()) for v, u in zip(map(Tensor.double, run), usual, strict=True)]
            for run in runs
        ]
        return {
            name
            for name, share in zip(names, torch.tensor(same).float().mean(0).tolist(), strict=True)
            if share >= _SILENT_SHARE
        }

    def holds_pattern(self, nodes: list[Node]) -> bool:
        fixed = sorted({name for node in nodes for name in node.inputs if name} - self._network.graph.live)
        values = self._network.values(
            self._x[:1], [name for name in fixed if name not in self._network.graph.in_branch]
        )
        return any(
            value.is_floating_point() and len(value.unique()) > 1 and value.numel() > _COLOUR for value in values
        )

    def is_faint(self, name: str) -> bool:
        return bool(
            (self._scores({name: torch.zeros_like}) - self._clean).abs().mean() <= _FAINT_EFFECT * self._clean.std()
        )

    def force(self, name: str, edit: Edit) -> tuple[int | None, int, int]:
        """(target, hits, total)"""
        try:
            scores = self._scores({name: edit})
        except (RuntimeError, IndexError) as error:  # the forced value was an index, and is now out of range
            if is_out_of_memory(error):
                raise
            return None, 0, 1
        before, after = _classes(self._clean), _classes(scores)
        winner = int(after.mode().values)
        others = before != winner
        if int((after[others] == winner).sum()) >= _TAKEOVER * int(others.sum()) > 0:
            return winner, int((after[others] == winner).sum()), int(others.sum())
        return None, int((after != before).sum()), len(after)

    @cached_property
    def _clean(self) -> Tensor:
        return self._scores({})

    @torch.no_grad()
    def _scores(self, edits: dict[str, Edit]) -> Tensor:
        return torch.cat(
            [self._network.values(x, [self._network.output], edits)[0].reshape(len(x), -1) for x in self._x.split(16)]
        )


def _classes(scores: Tensor) -> Tensor:
    return scores.argmax(1) if scores.shape[1] > 1 else (scores[:, 0] > 0).long()
