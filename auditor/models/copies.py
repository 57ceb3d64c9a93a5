"""Reads the model files of a folder, and tells which of them are only copies of another."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from auditor.core.errors import InputError
from auditor.core.files import sha256
from auditor.models.layout import is_adapter, parts_of, settings_hashes
from auditor.models.pytorch.checkpoints import Checkpoint, read_checkpoint
from auditor.models.pytorch.contents import Contents, State, contents_of, same_weights
from auditor.models.sniffing import sniff


@dataclass(frozen=True)
class _Holding:
    settings: dict[str, str]
    hashes: list[str]
    contents: Contents | None  # None for a graph, and for a file that cannot be read

    def repeats(self, other: _Holding) -> bool:
        if self.settings != other.settings or self.hashes == other.hashes:
            return self.settings == other.settings
        if not (self.contents and other.contents) or self.contents.modules or other.contents.modules:
            return False
        return same_weights(self.contents.tensors, other.contents.tensors)


def read_weights(file: Path, trust_code: bool = False) -> Contents:
    """Of one checkpoint, or of all the shards that an index names."""
    if file.suffix != ".json":
        return contents_of(read_checkpoint(file, sniff(file), trust_code))
    tensors: State = {}
    unbuilt: set[str] = set()
    for shard in parts_of(file):
        if not shard.is_file():
            raise InputError(f"the shard {shard.name} is missing: put it beside {file.name}")
        part = contents_of(read_checkpoint(shard, sniff(shard)))
        if twice := part.tensors.keys() & tensors.keys():
            raise InputError(f"two shards of {file.name} hold {min(twice)}, so loaders may differ on its value")
        tensors |= part.tensors
        unbuilt.update(part.checkpoint.unbuilt)
    return Contents(Checkpoint(file, tensors, tuple(sorted(unbuilt))), tensors, dict.fromkeys(tensors, ""))


def distinct_files(folder: Path, files: Sequence[Path]) -> list[Path]:
    """Without those that hold no weights, or the same weights under the same settings as an earlier one."""
    if len(files) < 2:
        return list(files)
    kept: dict[Path, _Holding] = {}
    for file in files:
        holding = _holding(folder, file)
        is_empty = holding.contents and not (holding.contents.groups() or holding.contents.modules)
        if not (is_empty or any(map(holding.repeats, kept.values()))):
            kept[file] = holding
    return list(kept) or [files[0]]


def _holding(folder: Path, file: Path) -> _Holding:
    hashes = [sha256(part) for part in (file, *parts_of(file)) if part.is_file()]
    own = {} if file.parent == folder else settings_hashes(file.parent)
    settings = dict(own.items() - settings_hashes(folder).items()) | (
        {"adapter": hashes[1]} if is_adapter(file) else {}
    )
    try:
        return _Holding(settings, hashes, read_weights(file))
    except InputError:
        return _Holding(settings, hashes, None)
