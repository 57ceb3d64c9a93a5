"""The sets of weights in one checkpoint that a loader could serve, and the choice among them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from auditor.core.errors import InputError
from auditor.models.choices import Misfit, unknown_choice
from auditor.models.preprocessing import Hints
from auditor.models.pytorch.architectures import Architecture
from auditor.models.pytorch.checkpoints import holds_code
from auditor.models.pytorch.contents import Contents, PickledModule, State, equal, is_matrix, same_weights
from auditor.models.pytorch.matching import Match, matches
from auditor.models.pytorch.network import Built

TOP = "top"  # the name of the weights that lie under no key
# As timm's loader prefers them, and then as training scripts commonly name them.
_PREFERRED = ("state_dict_ema", "model_ema", "state_dict", "model", "model_state_dict", "net", TOP)
_ASK_FOR_ARCH = "name theirs with --arch (a torchvision or timm name, or file.py:factory)"


@dataclass(frozen=True)
class Selection:
    built: Built
    chosen: str
    alternatives: tuple[str, ...]


@dataclass(frozen=True)
class _Candidate:
    state: State
    fits: tuple[Match, ...] = ()
    pickled: PickledModule | None = None


def preference(name: str) -> int:
    key = name.partition(".")[0]
    return _PREFERRED.index(key) if key in _PREFERRED else len(_PREFERRED)


def select(contents: Contents, architectures: Sequence[Architecture], wanted: str | None, guessed: bool) -> Selection:
    """`guessed` says that the user named no architecture, so that only one of `architectures` may fit."""
    found = matches(contents, architectures) if contents.groups() else []
    candidates = _fitting(contents, found)
    candidates |= _pickled(contents, candidates)
    if not candidates:
        raise _nothing_fits(contents, found, architectures, guessed)
    names = sorted(candidates, key=lambda name: (_needs_trust(candidates[name]), preference(name)))
    if wanted is not None and wanted not in candidates:
        raise unknown_choice(wanted, contents.checkpoint.path.name, names)
    distinct = [wanted or names[0]]
    for name in names:
        if not any(
            name == other or same_weights(candidates[name].state, candidates[other].state) for other in distinct
        ):
            distinct.append(name)
    built = _build(contents, candidates[distinct[0]], guessed)
    notes = (*_notes(contents, distinct[0], candidates), *built.notes)
    return Selection(replace(built, notes=notes), distinct[0], tuple(distinct[1:]))


def _fitting(contents: Contents, found: list[Match]) -> dict[str, _Candidate]:
    by_prefix: dict[str, list[Match]] = {}
    for match in found:
        if not match.fault:
            by_prefix.setdefault(match.prefix, []).append(match)
    homes = {prefix: _home(contents, fits[0]) for prefix, fits in by_prefix.items()}
    uses = Counter(homes.values())
    candidates: dict[str, _Candidate] = {}
    for prefix, fits in by_prefix.items():
        name = (homes[prefix] if uses[homes[prefix]] == 1 else prefix.removesuffix(".")) or TOP
        while name in candidates or (name in contents.modules):
            name += "'"
        candidates[name] = _Candidate(fits[0].state(contents), tuple(fits))
    return candidates


def _home(contents: Contents, match: Match) -> str:
    """The key path that holds these weights, without any prefix of their own names."""
    own = (contents.homes[name] for name in match.keys.values() if name.startswith(match.prefix))
    return min([match.prefix.removesuffix("."), *own], key=len)


def _pickled(contents: Contents, fitting: dict[str, _Candidate]) -> dict[str, _Candidate]:
    """The whole modules, but for a loss, or a part or a copy of weights that are there as plain tensors too."""
    known = [tensor for candidate in fitting.values() for tensor in candidate.state.values()]
    sizes = [_size(candidate.state) for candidate in fitting.values()]
    least = min(sizes or [max((_size(module.state) for module in contents.modules.values()), default=0)]) / 2

    def is_another_model(module: PickledModule) -> bool:
        is_new = any(not any(equal(own, other) for other in known) for own in module.state.values())
        return is_new and any(map(is_matrix, module.state.values())) and _size(module.state) >= least

    modules = {name or TOP: module for name, module in contents.modules.items() if is_another_model(module)}
    return {name: _Candidate(module.state, pickled=module) for name, module in modules.items()}


def _size(state: State) -> int:
    return sum(tensor.numel() for tensor in state.values())


def _needs_trust(candidate: _Candidate) -> bool:
    return candidate.pickled is not None and candidate.pickled.module is None


def _build(contents: Contents, candidate: _Candidate, guessed: bool) -> Built:
    if pickled := candidate.pickled:
        if pickled.module is None:
            raise holds_code(contents.checkpoint.path, f"a pickled module ({pickled.kind})")
        return Built(pickled.module, "", Hints())
    if guessed and len(candidate.fits) > 1:
        names = " and ".join(match.architecture.name for match in candidate.fits)
        raise InputError(f"these weights fit {names}: {_ASK_FOR_ARCH}")
    return candidate.fits[0].architecture.build(candidate.state)


def _notes(contents: Contents, name: str, candidates: dict[str, _Candidate]) -> list[str]:
    notes = contents.checkpoint.notes()
    if not candidates[name].fits:
        return notes
    match = candidates[name].fits[0]
    home = _home(contents, match)
    if home:
        notes.append(f"The weights were read from under {home!r}.")
    if stripped := match.prefix.removeprefix(home).lstrip("."):
        notes.append(f"The prefix {stripped!r} was stripped from their names.")
    used = {key for candidate in candidates.values() for fit in candidate.fits[:1] for key in fit.keys.values()}
    beside = [key for key in contents.tensors if key not in used and contents.homes[key] == home]
    if beside:
        more = f" and {len(beside) - 3} more" if beside[3:] else ""
        notes.append(f"These tensors are no part of the model, and were left out: {', '.join(beside[:3])}{more}.")
    misfits = [key or TOP for key in contents.groups() if key != home and not _shares(contents, key, used)]
    if misfits:
        notes.append(f"These do not fit the architecture, and were not audited: {', '.join(misfits[:5])}.")
    return notes


def _shares(contents: Contents, home: str, used: set[str]) -> bool:
    return any(contents.homes[name] == home for name in used)


def _nothing_fits(
    contents: Contents, found: list[Match], architectures: Sequence[Architecture], guessed: bool
) -> InputError:
    name, outline = contents.checkpoint.path.name, contents.outline()
    if not contents.groups():
        return Misfit(f"{name} holds no weights of a neural network. {outline}")
    if guessed:
        return InputError(f"the weights in {name} fit no torchvision architecture: {_ASK_FOR_ARCH}. {outline}")
    if found:
        closest = max(found, key=lambda match: len(match.keys) - len(match.extras))
        return Misfit(f"the weights do not fit {closest.architecture.name}: {closest.fault}. {outline}")
    first = architectures[0]
    return Misfit(f"the weights do not fit {first.name}: {first.keys[0]} is missing in the file. {outline}")
