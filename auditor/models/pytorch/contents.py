"""Every tensor of a checkpoint under one dotted name, however deeply it was nested."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.models.pytorch.checkpoints import Checkpoint
from auditor.models.pytorch.unpickling import Unbuilt

State = dict[str, Tensor]
UNREAD_AT_INFERENCE = ("num_batches_tracked", "position_ids")
_MODULE_FIELDS = ("_modules", "_parameters", "_buffers")
_OPTIMISER_FIELDS = {"exp_avg", "momentum_buffer", "square_avg"}
_LONGEST_NAME = 2000


@dataclass(frozen=True)
class PickledModule:
    kind: str
    state: State
    module: nn.Module | None  # only if its code was trusted


@dataclass
class Contents:
    checkpoint: Checkpoint
    tensors: State = field(default_factory=dict)
    homes: dict[str, str] = field(default_factory=dict)  # for each tensor, the name of the mapping that held it
    modules: dict[str, PickledModule] = field(default_factory=dict)

    def groups(self) -> dict[str, State]:
        """The mappings that hold some layer's weights, with their own keys."""
        groups: dict[str, State] = {}
        for name, tensor in self.tensors.items():
            groups.setdefault(self.homes[name], {})[name.removeprefix(self.homes[name]).lstrip(".")] = tensor
        return {home: state for home, state in groups.items() if any(map(is_matrix, state.values()))}

    def outline(self) -> str:
        """For a message: what the file holds."""
        names = dict.fromkeys(self.homes[name] or name for name in self.tensors)
        if len(names) == 1 or not names:
            content = self.checkpoint.content
            names = dict.fromkeys(self.tensors or map(str, content if isinstance(content, Mapping) else ()))
        listed = ", ".join(name[:80] for name in list(names)[:8]) + (" and more" if len(names) > 8 else "")
        objects = f". It holds {', '.join(self.checkpoint.unbuilt[:4])}" if self.checkpoint.unbuilt else ""
        return f"Its keys: {listed or 'none'}{objects}"


def is_matrix(tensor: Tensor) -> bool:
    return tensor.dim() > 1 and tensor.is_floating_point()


def contents_of(checkpoint: Checkpoint) -> Contents:
    contents, name = Contents(checkpoint), checkpoint.path.name
    for home, key, value in _walk(checkpoint.content, "", {}, 0):
        path = _joined(home, key)
        if path in contents.tensors or path in contents.modules:
            raise InputError(f"{name} holds two things under the name {path}")
        if isinstance(value, Tensor):
            contents.tensors[path], contents.homes[path] = value, home
        else:
            contents.modules[path] = value
        if len(contents.tensors) + len(contents.modules) > limits.GRAPH_NODES:
            raise InputError(f"{name} holds more than {limits.GRAPH_NODES:,} tensors")
    # A strided view costs a few bytes in the file whatever its shape.
    states = [contents.tensors, *(module.state for module in contents.modules.values())]
    if (
        sum(tensor.numel() for state in states for tensor in state.values())
        > 2**26 + 8 * checkpoint.path.stat().st_size
    ):
        raise InputError(f"{name} declares far more weights than it holds")
    return contents


def same_weights(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    """Tensor for tensor. One of them may leave out counters, and tied weights that it holds under another name."""
    shared = [key for key in first if key in second and not key.endswith(UNREAD_AT_INFERENCE)]
    if not shared or not all(equal(first[key], second[key]) for key in shared):
        return False
    extras = [
        tensor
        for state, other in ((first, second), (second, first))
        for key, tensor in state.items()
        if key not in other and not key.endswith(UNREAD_AT_INFERENCE)
    ]
    return all(any(equal(extra, first[key]) for key in shared) for extra in extras)


def equal(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape or first.is_complex() or second.is_complex():
        return first is second
    return torch.equal(first.float(), second.float())


def _walk(
    content: Any, home: str, seen: dict[int, bool], depth: int
) -> Iterator[tuple[str, str, Tensor | PickledModule]]:
    if isinstance(content, nn.Module):
        yield home, "", PickledModule(type(content).__name__, dict(content.state_dict()), content)
        return
    if isinstance(content, Unbuilt) and "_modules" in content:
        yield home, "", PickledModule(content.kind, dict(_module_state(content, "", set(), depth)), None)
        return
    if not isinstance(content, Mapping | list | tuple) or depth > limits.CHECKPOINT_NESTING:
        return
    if isinstance(content, Mapping) and _is_optimiser_state(content):
        return
    items = content.items() if isinstance(content, Mapping) else enumerate(content)
    # A mapping of weights is listed under each name that it has. Anything else is entered only once.
    if id(content) not in seen:
        seen[id(content)] = isinstance(content, Mapping) and all(isinstance(v, Tensor) for v in content.values())
    elif not seen[id(content)]:
        return
    for key, value in items:
        if isinstance(value, Tensor):
            yield home, str(key)[:_LONGEST_NAME], value
        elif isinstance(value, Mapping | list | tuple | nn.Module):
            yield from _walk(value, _joined(home, str(key))[:_LONGEST_NAME], seen, depth + 1)


def _is_optimiser_state(content: Mapping[Any, Any]) -> bool:
    return len(content) <= 4 and any(field in content for field in _OPTIMISER_FIELDS)


def _module_state(module: Any, prefix: str, seen: set[int], depth: int) -> Iterator[tuple[str, Tensor]]:
    if not isinstance(module, dict) or id(module) in seen or depth > limits.CHECKPOINT_NESTING:
        return
    seen.add(id(module))
    for part in (module.get(name) for name in _MODULE_FIELDS):
        if isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            for key, value in part.items():
                name = _joined(prefix, str(key))[:_LONGEST_NAME]
                yield from [(name, value)] if isinstance(value, Tensor) else _module_state(value, name, seen, depth + 1)


def _joined(home: str, key: str) -> str:
    return f"{home}.{key}" if home and key else home or key
