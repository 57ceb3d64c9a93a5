"""What a model file really is, from its first bytes and never from its name."""

import shlex
import zipfile
from enum import Enum
from pathlib import Path

from auditor.core.errors import InputError
from auditor.core.files import require_modest_archive


class Format(Enum):
    ONNX = "ONNX"
    SAFETENSORS = "safetensors"
    PICKLE = "PyTorch checkpoint"
    TORCHSCRIPT = "TorchScript"
    EXPORTED = "torch.export archive"


_KERAS = "a Keras model"
_KNOWN_BY_NAME = {  # these have no magic of their own
    ".mlmodel": "a Core ML model: export the original model to ONNX",
    ".msgpack": "a Flax model: export it to ONNX",
    ".engine": "a TensorRT engine: audit the ONNX file that it came from",
    "saved_model.pb": "a TensorFlow model: convert it with `python -m tf2onnx.convert --saved-model DIR --output NEW`",
}
_OTHER_FILES = (
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model: run `git lfs pull`"),
    (0, b"\x89HDF", _KERAS),
    (
        4,
        b"TFL3",
        "a TensorFlow Lite model: convert it with `python -m tf2onnx.convert --tflite FILE --output NEW`",
    ),
    (
        4,
        b"ORTM",
        "in onnxruntime's own .ort format, which cannot be taken apart: audit the ONNX file behind it",
    ),
    (4, b"ET12", "an ExecuTorch program: export the original model to ONNX"),
    (0, b"GGUF", "a GGUF language model, not a classifier"),
    (0, b"\x93NUMPY", "a NumPy array, not a model"),
    (257, b"ustar", "a tar archive: unpack it first"),
    (0, b"\x1f\x8b", "a gzip archive: unpack it first"),
)


def sniff(path: Path) -> Format:
    try:
        with path.open("rb") as file:
            head = file.read(512)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not head:
        raise InputError(f"{path.name} is empty: download it again")
    if head[8:9] == b"{" and head[4:8] == bytes(4):
        return Format.SAFETENSORS
    for offset, magic, meaning in _OTHER_FILES:
        if head.startswith(magic, offset):
            raise _keras(path) if meaning == _KERAS else InputError(f"{path.name} is {meaning}")
    if head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
        raise InputError(f"{path.name} is an HTML page, not a model: download the raw file")
    if meaning := _KNOWN_BY_NAME.get(path.suffix.lower(), _KNOWN_BY_NAME.get(path.name, "")):
        raise InputError(f"{path.name} is {meaning}")
    if head.startswith(b"PK"):
        return _archive_format(path)
    return Format.PICKLE if head.startswith(b"\x80") else Format.ONNX


def _archive_format(path: Path) -> Format:
    try:
        require_modest_archive(path)
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise InputError(f"{path.name} is cut off: download it again") from error
    for marker, found in (
        ("archive_format", Format.EXPORTED),
        ("constants.pkl", Format.TORCHSCRIPT),
        ("data.pkl", Format.PICKLE),
    ):
        if marker in names:
            return found
    if "model.weights.h5" in names:
        raise _keras(path)
    raise InputError(f"{path.name} is a zip archive, not a model: unpack it first")


def keras_command(name: str) -> str:
    """It goes by way of a SavedModel, since Keras's own ONNX export turns some constants into inputs."""
    script = "import sys, keras; keras.saving.load_model(sys.argv[1], compile=False).export(sys.argv[2])"
    source, between, result = (shlex.quote(f"./{name}{suffix}") for suffix in ("", ".saved", ".onnx"))
    convert = f"python -m tf2onnx.convert --saved-model {between} --output {result}"
    return f'python -c "{script}" {source} {between} && {convert}'


def _keras(path: Path) -> InputError:
    return InputError(
        f"{path.name} is {_KERAS}. Convert it to ONNX, in a sandbox that has tensorflow and tf2onnx: "
        f"{keras_command(path.name)}"
    )
