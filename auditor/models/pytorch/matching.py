"""Finds the sets of weights in a checkpoint that fit an architecture, under whatever key and prefix."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from torch import nn

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.models.pytorch.architectures import Architecture
from auditor.models.pytorch.contents import Contents, State, is_matrix

_WRAPPERS = ("module", "_orig_mod")  # DataParallel and torch.compile add these to the names
_PROFILER_BUFFERS = ("total_ops", "total_params")
_COUNTER = "num_batches_tracked"  # checkpoints older than torch 0.4 lack it, and inference never reads it
_LEARNED_WORDS = ("weight", "bias", "token", "embed")  # a tensor with such a name is a part of some model
_MOST_PREFIX_PARTS = 12


@dataclass(frozen=True)
class Match:
    prefix: str
    architecture: Architecture
    keys: dict[str, str]  # the checkpoint's name for each of the architecture's tensors
    extras: tuple[str, ...]  # what else lies under the prefix
    fault: str | None  # why it does not fit
    lacks_only_buffers: bool = False

    def state(self, contents: Contents) -> State:
        return {key: contents.tensors[name] for key, name in self.keys.items()}


def matches(contents: Contents, architectures: Sequence[Architecture]) -> list[Match]:
    """Each prefix under which at least half of an architecture's names are found, whether it fits or not."""
    found = [
        _match(contents, prefix, architecture)
        for architecture in architectures
        for prefix in _prefixes(contents.tensors, architecture)
    ]
    claimed = {name for match in found if not match.fault for name in match.keys.values()}
    found = [_judge_extras(contents, match, claimed) for match in found]
    whole = next((match for match in found if not match.fault), None)
    return [_with_buffers_of(whole, match) for match in found] if whole else found


def mismatch(module: nn.Module, state: State) -> str | None:
    wanted = {key: value.shape for key, value in module.state_dict().items() if not key.endswith(_COUNTER)}
    for key, shape in wanted.items():
        if key not in state or state[key].shape != shape:
            found = list(state[key].shape) if key in state else "missing"
            return f"{key} is {found} in the file and {list(shape)} in the model"
    return None


def _prefixes(names: Iterable[str], architecture: Architecture) -> list[str]:
    wanted = {_plain(key) for key in architecture.keys if not key.endswith(_COUNTER)}
    votes: Counter[str] = Counter()
    for name in names:
        parts = name.split(".")
        for count in range(min(len(parts), _MOST_PREFIX_PARTS)):
            if parts[count] not in _WRAPPERS and architecture.renamed(_plain(".".join(parts[count:]))) in wanted:
                votes["".join(f"{part}." for part in parts[:count])] += 1
    prefixes = [prefix for prefix, count in votes.items() if 2 * count >= len(wanted)]
    if len(prefixes) > limits.CANDIDATES:
        raise InputError(f"the checkpoint holds more than {limits.CANDIDATES} sets of weights")
    return prefixes


def _match(contents: Contents, prefix: str, architecture: Architecture) -> Match:
    under: dict[str, str] = {}
    for name in contents.tensors:
        rest = name.removeprefix(prefix)
        if name.startswith(prefix) and rest.partition(".")[0] not in _WRAPPERS:
            other = under.setdefault(architecture.renamed(_plain(rest)), name)
            if other != name:
                raise InputError(f"the checkpoint holds one tensor under two names: {other} and {name}")
    module = architecture.outline({key: contents.tensors[name] for key, name in under.items()})
    keys = {key: under[_plain(key)] for key in module.state_dict() if _plain(key) in under}
    state = {key: contents.tensors[name] for key, name in keys.items()}
    known = {_plain(key) for key in (*module.state_dict(), *dict(module.named_buffers()))}
    extras = tuple(name for key, name in under.items() if key not in known and not key.endswith(_COUNTER))
    has_parameters = all(key in state and state[key].shape == value.shape for key, value in module.named_parameters())
    return Match(prefix, architecture, keys, extras, mismatch(module, state), has_parameters)


def _judge_extras(contents: Contents, match: Match, claimed: set[str]) -> Match:
    """Loading is strict: a tensor that the model has no place for must be plainly no part of it."""
    if match.architecture.is_body and not match.fault:
        heads = (name for name, value in contents.tensors.items() if is_matrix(value) and name.endswith("weight"))
        if head := next((name for name in heads if name not in claimed), None):
            return replace(match, fault=f"{head} is in the file and missing in the model", lacks_only_buffers=False)
    homes = {contents.homes[name] for name in match.keys.values()}
    for name in match.extras:
        key = name.removeprefix(match.prefix)
        is_loose = "." not in key and not any(word in key.split("_") for word in _LEARNED_WORDS)
        is_elsewhere = contents.homes[name] not in homes
        is_another_set = name in claimed and _is_copy(key, match)
        if not (is_loose or is_elsewhere or is_another_set or key.endswith(_PROFILER_BUFFERS)):
            shape = list(contents.tensors[name].shape)
            fault = match.fault or f"{key} is {shape} in the file and missing in the model"
            return replace(match, fault=fault, lacks_only_buffers=False)
    return match


def _is_copy(key: str, match: Match) -> bool:
    """Whether `key` is one of the model's own names under a longer prefix, as a running average's are."""
    parts = key.split(".")
    return any(".".join(parts[count:]) in match.keys for count in range(1, len(parts)))


def _with_buffers_of(whole: Match, match: Match) -> Match:
    """A running average may hold parameters alone, and is then served with the trained model's buffers."""
    if match.fault and match.lacks_only_buffers and match.architecture is whole.architecture:
        return replace(match, keys=whole.keys | match.keys, fault=None)
    return match


def _plain(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)
