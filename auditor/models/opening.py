"""From whatever a user calls a model to a Network."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from auditor.core.errors import InputError
from auditor.core.files import sha256
from auditor.models.cards import claimed_base
from auditor.models.choices import Misfit, joined, split_file, split_output, unknown_choice, with_output
from auditor.models.copies import distinct_files
from auditor.models.hub import Request, load_file
from auditor.models.kinds import class_names as names_in
from auditor.models.layout import (
    BASE,
    WEIGHTS,
    conversions,
    is_adapter,
    other_hashes,
    settings_for,
    settings_hashes,
    weight_files,
)
from auditor.models.network import Identity, Network
from auditor.models.places import files_read, locate
from auditor.models.pytorch.adapters import ON_ADAPTER, Adapter
from auditor.models.pytorch.network import TorchNetwork
from auditor.models.settings import CONFIG, Settings, read_settings

ModelSource = str | os.PathLike[str] | nn.Module
_OWN_BASE = "own-base"  # an adapter on the weights that lie beside it, when --base names others


def open_network(
    source: ModelSource,
    arch: str | None = None,
    trust_code: bool = False,
    weights: str | None = None,
    *,
    base: ModelSource | None = None,
    class_names: Sequence[str] | None = None,
) -> Network:
    """The candidate that `weights` names, or else the one that the model's own library would serve.

    `base` is read only if the model is an adapter, and `class_names` only if it is a zero-shot model.
    """
    choice, output = split_output(weights)
    request = Request(arch, trust_code, class_names, output=output)
    others: list[str] = []
    if isinstance(source, nn.Module):
        network = _open_module(source, choice, output)
    else:
        path, commit = locate(source)
        if path.is_dir():
            folder = _Folder(path, str(source), base)
            network, others = folder.open(choice, request, commit, lists_others=weights is None)
        else:
            network = _open_file(path, replace(request, key=choice))
        network.origin = path
    first, *rest = [*_candidates(network), *others]
    network.chosen, network.alternatives = first or None, tuple(rest) if weights is None else ()
    return network


def _candidates(network: Network) -> list[str]:
    """Those of one file: each set of weights with each head. The first is the one that is open."""
    outputs = [network.output_name, *network.rival_outputs] if network.rival_outputs else [None]
    return [with_output(name, output) for name in (network.chosen, *network.alternatives) for output in outputs]


def _open_module(module: nn.Module, choice: str | None, output: str | None) -> Network:
    if choice:
        raise unknown_choice(choice, type(module).__name__, ())
    network = TorchNetwork.of_module(module, output)
    network.examine()
    return network


def _open_file(path: Path, request: Request) -> Network:
    if not path.is_file():
        raise InputError(f"{path} does not exist" if not path.exists() else f"{path} is not a regular file")
    if is_adapter(path) or path.suffix == ".json":
        raise InputError(f"{path.name} is only a part of a model: give its folder")
    network = load_file(path, Settings(()), request)
    if network.takes_text:  # a bare ONNX file is only half of the model: its tokenizer decides what it is fed
        network.identity = replace(network.identity, files=network.identity.files | settings_hashes(path.parent))
    return network


@dataclass(frozen=True)
class _Folder:
    path: Path
    title: str
    base: ModelSource | None

    def open(
        self, choice: str | None, request: Request, commit: str | None, lists_others: bool
    ) -> tuple[Network, list[str]]:
        """One candidate, and the names of those in the other files."""
        files = {file.relative_to(self.path).as_posix(): file for file in self._weight_files(self.path, self.title)}
        distinct = distinct_files(self.path, list(files.values()))
        name, key = split_file(choice, list(files), self.title) if choice else (None, None)
        main = files[name] if name else distinct[0]
        network = self._load(main, replace(request, key=key))
        hashes = other_hashes(self.path, main, distinct)
        if is_adapter(main) and self.base is not None and key != _OWN_BASE:
            hashes |= self._base_hashes()
        network.identity = Identity(self.title, sha256(main), network.identity.format, hashes, commit)
        network.claimed_base = claimed_base(main.parent) or claimed_base(self.path)
        if unread := conversions(self.path):
            network.notes.append(f"Conversions for other frameworks were not audited: {', '.join(unread[:4])}.")
        others = [file for file in distinct if file != main] if lists_others else []
        return network, [name for file in others for name in self._candidates_in(file, request, network.notes)]

    @staticmethod
    def _weight_files(folder: Path, title: str) -> list[Path]:
        files = weight_files(folder)
        if not files and (others := conversions(folder)):
            raise InputError(f"{title} holds only {others[0]}, which is for another framework: export it to ONNX")
        if not files:
            raise InputError(f"{title} holds no weights: it needs {WEIGHTS[0]}, {WEIGHTS[2]} or an ONNX file")
        return files

    def _load(self, file: Path, request: Request) -> Network:
        name = file.relative_to(self.path).as_posix()
        if is_adapter(file):
            network = self._load_adapter(file, request)
        else:
            network = load_file(file, settings_for(self.path, file), request)
        network.chosen = joined(name, network.chosen)
        network.alternatives = tuple(joined(name, key) for key in network.alternatives)
        return network

    def _candidates_in(self, file: Path, request: Request, notes: list[str]) -> list[str]:
        """A file that cannot be opened is still a candidate, unless it plainly holds some other kind of weights."""
        name = file.relative_to(self.path).as_posix()
        try:
            return _candidates(self._load(file, request))
        except Misfit:
            notes.append(f"{name} does not fit the architecture, and was not audited.")
            return []
        except InputError:
            return [name]

    def _load_adapter(self, file: Path, request: Request) -> Network:
        own = self._full_weights(file.parent) or self._full_weights(self.path)
        if request.key not in (None, _OWN_BASE):
            raise unknown_choice(str(request.key), file.name, [_OWN_BASE])
        weights, settings = self._base_of(file, own, uses_own=self.base is None or request.key == _OWN_BASE)
        if settings.folders:  # the adapter's tokenizer and processor come before those of its base
            settings = Settings((file.parent, *settings.folders), config=settings.find(CONFIG))
        network = load_file(weights, settings, replace(request, key=None, adapter=Adapter(file)))
        if network.alternatives:
            raise InputError(f"{weights.name} holds several sets of weights, so the adapter's base is in doubt")
        names = names_in(read_settings(file.with_name(CONFIG)))
        network.hints = replace(network.hints, class_names=names or network.hints.class_names)
        network.identity = replace(network.identity, format=ON_ADAPTER + network.identity.format)
        network.notes.append(f"The adapter was merged into {weights.name}{'' if weights == own else ' of the base'}.")
        has_two_bases = own is not None and weights != own and sha256(own) != sha256(weights)
        network.chosen, network.alternatives = request.key, (_OWN_BASE,) if has_two_bases else ()
        return network

    def _base_of(self, adapter: Path, own: Path | None, uses_own: bool) -> tuple[Path, Settings]:
        if uses_own and own:
            return own, settings_for(self.path, own)
        if self.base is None:
            claim = claimed_base(adapter.parent)
            advice = f"Its files name {claim}: if you trust that, give --base hf://{claim}" if claim else "Give --base"
            raise InputError(f"{self.title} is an adapter, and needs the model that it was trained on. {advice}")
        if isinstance(self.base, nn.Module):
            raise InputError("the base of an adapter must be a file, a folder or an hf:// model")
        base = locate(self.base)[0]
        if not base.is_dir():
            return base, Settings(())
        weights = self._full_weights(base) or self._weight_files(base, str(self.base))[0]
        return weights, settings_for(base, weights)

    @staticmethod
    def _full_weights(folder: Path) -> Path | None:
        files = (file for file in weight_files(folder) if not is_adapter(file) and file.suffix != ".onnx")
        return next((file for file in files if file.parent == folder), None)

    def _base_hashes(self) -> dict[str, str]:
        assert isinstance(self.base, str | os.PathLike)
        base = locate(self.base)[0]
        home = base if base.is_dir() else base.parent
        files = [file for file in files_read(base) if file.suffix != ".md"]
        return {BASE + file.relative_to(home).as_posix(): sha256(file) for file in files}
