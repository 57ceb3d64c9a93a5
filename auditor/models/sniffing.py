"""What a model file really is, from its first bytes and never from its name."""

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


_KERAS = "a Keras model: convert it to ONNX with tf2onnx"
_CORE_ML = "a Core ML model: export the original model to ONNX"
_OTHER_FILES = (
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model: run `git lfs pull`"),
    (0, b"\x89HDF", _KERAS),
    (4, b"TFL3", "a TensorFlow Lite model: convert it to ONNX with tf2onnx"),
    (0, b"GGUF", "a GGUF language model, not an image classifier"),
    (0, b"\x1f\x8b", "a gzip archive: unpack it first"),
)


def sniff(path: Path) -> Format:
    try:
        with path.open("rb") as file:
            head = file.read(64)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not head:
        raise InputError(f"{path.name} is empty: download it again")
    if head[8:9] == b"{" and head[4:8] == bytes(4):
        return Format.SAFETENSORS
    for offset, magic, meaning in _OTHER_FILES:
        if head.startswith(magic, offset):
            raise InputError(f"{path.name} is {meaning}")
    if head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
        raise InputError(f"{path.name} is an HTML page, not a model: download the raw file")
    if path.suffix.lower() == ".mlmodel":  # a bare protobuf, with no magic of its own
        raise InputError(f"{path.name} is {_CORE_ML}")
    if head.startswith(b"PK"):
        return _archive_format(path)
    return Format.PICKLE if head.startswith(b"\x80") else Format.ONNX


def _archive_format(path: Path) -> Format:
    try:
        require_modest_archive(path)
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile as error:
        raise InputError(f"{path.name} is cut off: download it again") from error
    for marker, found in (
        ("archive_format", Format.EXPORTED),
        ("constants.pkl", Format.TORCHSCRIPT),
        ("data.pkl", Format.PICKLE),
    ):
        if marker in names:
            return found
    raise InputError(
        f"{path.name} is {_KERAS if 'model.weights.h5' in names else 'a zip archive, not a model: unpack it first'}"
    )
