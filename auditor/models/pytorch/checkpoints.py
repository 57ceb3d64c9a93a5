"""The tensors of a checkpoint, read without running anything, whatever lies beside them."""

import io
import mmap
import pickle
import struct
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from auditor.core import limits
from auditor.core.errors import InputError, first_line
from auditor.models.pytorch.unpickling import Global, Unbuilt, Unpickler, set_items
from auditor.models.sniffing import Format

_DAMAGE = (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, struct.error, safetensors.SafetensorError)
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {
    "FloatStorage": torch.float32, "HalfStorage": torch.float16, "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64, "LongStorage": torch.int64, "IntStorage": torch.int32, "ShortStorage": torch.int16,
    "CharStorage": torch.int8, "BoolStorage": torch.bool, "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128, "QInt32Storage": torch.int32,
}  # fmt: skip
_MAPPINGS = {"collections.OrderedDict", "collections.defaultdict", "builtins.dict"}
# All that an honest file calls in Python's own library, to make its values.
_VALUE_MODULES = {"collections", "datetime", "decimal", "fractions", "itertools", "pathlib", "uuid", "zoneinfo"}
_VALUE_MAKERS = {
    *(f"builtins.{name}" for name in ("set", "frozenset", "list", "tuple", "bytes", "bytearray", "complex", "range")),
    *(f"builtins.{name}" for name in ("slice", "object", "int", "long", "float", "str", "unicode", "xrange")),
    "builtins.getattr", "argparse.Namespace", "array.array", "array._array_reconstructor", "_codecs.encode",
    "functools.partial", "logging.getLogger", "_operator.getitem", "operator.getitem", "random.Random", "re._compile",
    "time.struct_time", "types.SimpleNamespace",
}  # fmt: skip
_RUNNERS = {"load", "loads", "system", "popen", "run", "runstring", "exec", "eval", "_load_code", "_create_function"}


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    content: Any  # mappings, lists and tensors; with trusted code, whatever the file holds
    unbuilt: tuple[str, ...] = ()  # the classes of the objects that were passed over

    def notes(self) -> list[str]:
        if not self.unbuilt:
            return []
        kinds = ", ".join(self.unbuilt[:6]) + (" and more" if self.unbuilt[6:] else "")
        return [
            f"{self.path.name} also holds objects that were not read, and that a full unpickling would run: {kinds}."
        ]


@dataclass(frozen=True, eq=False)
class _Storage:
    data: Tensor  # bytes
    dtype: torch.dtype


def holds_code(path: Path, what: str) -> InputError:
    return InputError(
        f"{path.name} is {what}, which can run code as it loads. Ask its author for ONNX (torch.onnx.export) or for "
        "plain weights (model.state_dict()), or pass --trust-code if you trust the file"
    )


def read_checkpoint(path: Path, found: Format, trust_code: bool = False) -> Checkpoint:
    if found not in (Format.SAFETENSORS, Format.PICKLE):
        raise holds_code(path, f"a {found.value} file")
    if trust_code and found is Format.PICKLE:
        return Checkpoint(path, _unpickled(path))
    try:
        if found is Format.SAFETENSORS:
            return Checkpoint(path, safetensors.torch.load_file(path))
        reader = _Reader(path)
        return Checkpoint(path, reader.read(), tuple(sorted(reader.unpickler.unbuilt)))
    except _DAMAGE as error:
        raise InputError(f"{path.name} is cut off or damaged: {first_line(error)}") from error


def _unpickled(path: Path) -> Any:
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            return torch.load(file, map_location="cpu", weights_only=False, pickle_module=pickle)
    except Exception as error:  # the file's own code may raise anything
        raise InputError(f"cannot unpickle {path.name}: {first_line(error)}") from error


class _Reader:
    """torch.save's zip format, the format before it, and a plain pickle of tensors."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.unpickler = Unpickler(self._call, self._storage)
        self._archive: Any = None
        self._storages: dict[str, _Storage] = {}
        self._room = path.stat().st_size  # for its storages

    def read(self) -> Any:
        with self._path.open("rb") as file:
            if file.read(2) != b"PK":
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stream:
                    return self._read_stream(stream)
            file.seek(0)
            self._room = max(limits.FILE_BYTES, limits.EXPANSION_RATIO * self._room)
            self._archive = torch.PyTorchFileReader(file)  # another zip reader might be shown other contents
            if self._archive.has_record("constants.pkl"):
                raise holds_code(self._path, "a TorchScript file")
            if self._archive.has_record("byteorder") and self._archive.get_record("byteorder") != b"little":
                raise InputError(f"{self._path.name} was saved on a big-endian machine: save it again as safetensors")
            return self.unpickler.load(io.BytesIO(self._archive.get_record("data.pkl")))

    def _read_stream(self, stream: Any) -> Any:
        first = self.unpickler.load(stream)
        if not (isinstance(first, int) and first == _LEGACY_MAGIC):
            return first
        _version, _system, content, keys = (self.unpickler.load(stream) for _ in range(4))
        if not all(isinstance(key, str) for key in keys) or set(keys) != set(self._storages):
            raise ValueError("its list of tensors does not match its contents")
        for key in keys:
            storage = self._storages[key]
            (count,) = struct.unpack("<q", stream.read(8))
            data = stream.read(len(storage.data))
            if not count * storage.dtype.itemsize == len(data) == len(storage.data):
                raise ValueError("a tensor is shorter than it is said to be")
            storage.data.copy_(_as_bytes(data))
        return content

    def _storage(self, reference: Any) -> Any:
        if reference[0] == "module":  # old files hold the source of each module's class
            return reference[1]
        _, kind, key, _device, count, *view = reference
        if not (isinstance(kind, Global) and isinstance(key, str) and isinstance(count, int)) or any(view):
            raise ValueError("it refers to a tensor in an unknown way")
        if key not in self._storages:
            dtype = _STORAGES.get(kind.name, torch.uint8)
            self._storages[key] = _Storage(self._stored_bytes(key, count * dtype.itemsize), dtype)
        return self._storages[key]

    def _stored_bytes(self, key: str, size: int) -> Tensor:
        data = self._archive.get_record(f"data/{key}") if self._archive else None
        self._room -= size if data is None else len(data)
        if self._room < 0:
            raise ValueError("its tensors are larger than the file")
        return torch.zeros(size, dtype=torch.uint8) if data is None else _as_bytes(data)  # or they follow the pickle

    def _call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        if not isinstance(function, Global):
            raise holds_code(self._path, "a pickle that calls an object of its own making")
        name = str(function)
        if name in _MAPPINGS:
            return self._mapping(arguments[0] if arguments and name != "collections.defaultdict" else [])
        if name.startswith("torch._utils._rebuild_tensor"):
            return _tensor(function.name, *arguments)
        if name.startswith("torch._utils._rebuild_parameter") or name == "torch._tensor._rebuild_from_type_v2":
            return self._wrapped_tensor(name, arguments)
        if name == "torch.storage._load_from_bytes":
            return self._inner_storage(*arguments)
        if name == "builtins.getattr" and isinstance(arguments[0], Global) and isinstance(arguments[1], str):
            return Global(arguments[0].module, f"{arguments[0].name}.{arguments[1]}"[:1000])
        if name in ("copyreg._reconstructor", "copyreg.__newobj__"):
            return self.unpickler.instance(arguments[0])
        if name == "_codecs.encode" and isinstance(arguments[0], str):  # how protocol 2 holds bytes
            return arguments[0]
        if _runs_something(function):
            raise holds_code(self._path, f"a pickle that calls {name}")
        made = self.unpickler.instance(function)
        if arguments and type(arguments[0]) is dict:  # a mapping of some other class
            made["contents"] = arguments[0]
        return made

    def _mapping(self, pairs: Any) -> Any:
        self.unpickler.spend(len(pairs))
        items = pairs.items() if isinstance(pairs, dict) else pairs
        return set_items({}, [part for key, value in items for part in (key, value)])

    def _wrapped_tensor(self, name: str, arguments: tuple[Any, ...]) -> Any:
        """A parameter, or a tensor with attributes."""
        if any(isinstance(part, dict) and "data" in part for state in arguments[3:] for part in _parts(state)):
            raise holds_code(self._path, "a pickle that swaps the values of a tensor")
        if name.startswith("torch._utils"):
            return arguments[0]
        if not str(arguments[0]).startswith("torch._utils._rebuild_") or not isinstance(arguments[2], tuple):
            raise holds_code(self._path, "a pickle that makes a tensor by a function of its own")
        return self._call(arguments[0], arguments[2])

    def _inner_storage(self, data: bytes | str) -> Any:
        """pickle.dump writes each storage as a whole file of the old format."""
        self.unpickler.spend(len(data) // 1000)
        outer, self._storages = self._storages, {}
        try:
            return self._read_stream(io.BytesIO(data.encode("latin-1") if isinstance(data, str) else data))
        finally:
            self._storages = outer


def _parts(state: Any) -> tuple[Any, ...]:
    return state[:2] if isinstance(state, tuple) else (state,)


def _tensor(maker: str, storage: Any, offset: int, size: Any, stride: Any, *rest: Any) -> Tensor:
    if not isinstance(storage, _Storage):
        raise ValueError("a tensor has no storage")
    dtype, extras = storage.dtype, rest[2:]
    if maker.endswith("v3"):
        dtype, extras = vars(torch)[rest[2].name if isinstance(rest[2], Global) else ""], rest[3:]
    if not isinstance(dtype, torch.dtype) or any(extras):
        raise ValueError("a tensor has an unknown type, or is stored as a negated view")
    values = storage.data.view(dtype) if len(storage.data) else torch.empty(0, dtype=dtype)
    return values.as_strided(size, stride, offset)


def _as_bytes(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8) if data else torch.empty(0, dtype=torch.uint8)


def _runs_something(function: Global) -> bool:
    """Nothing runs here either way. But whoever unpickles such a file may get other weights than these, or worse."""
    *owners, last = function.name.split(".")
    if function.module.partition(".")[0] in sys.stdlib_module_names:
        makes_a_value = function.module.partition(".")[0] in _VALUE_MODULES or str(function) in _VALUE_MAKERS
        return not makes_a_value or (bool(owners) and last != "_unpickle")
    return last in _RUNNERS or (bool(owners) and last.islower())


def without_objects(content: Any, done: dict[int, Any] | None = None, depth: int = 0) -> Any:
    """What can be saved again: an object that was not built becomes the mapping of its attributes."""
    done = {} if done is None else done
    if isinstance(content, Global | _Storage) or depth > limits.CHECKPOINT_NESTING:
        return None
    if isinstance(content, dict | list | tuple) and id(content) not in done:
        done[id(content)] = None  # which also cuts a cycle
        if isinstance(content, dict):
            copied = {key: without_objects(value, done, depth + 1) for key, value in content.items()}
            done[id(content)] = None if isinstance(content, Unbuilt) and not copied else copied
        else:
            done[id(content)] = type(content)(without_objects(value, done, depth + 1) for value in content)
    return done.get(id(content), content)
