"""TorchScript and torch.export archives, which hold code."""

import tempfile
import warnings
from pathlib import Path

import torch
from torch.jit._serialization import load as load_script  # torch has no public name for it

from auditor.core.errors import InputError, first_line
from auditor.core.files import sha256
from auditor.models.network import Identity, Network
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.pytorch.checkpoints import holds_code
from auditor.models.sniffing import Format


def load_trusted(path: Path, found: Format, trust_code: bool, output: str | None) -> Network:
    """Hooks do not work on these formats, so the graph is taken through ONNX, which also lets it be inspected."""
    if not trust_code:
        raise holds_code(path, f"a {found.value} file")
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        copy = Path(scratch, "model.onnx")
        try:
            if found is Format.EXPORTED:
                with path.open("rb") as file:
                    torch.onnx.export(torch.export.load(file), (), copy, external_data=False, verbose=False)
            else:
                _export_script(load_script(path, map_location="cpu").eval(), copy)
        except Exception as error:  # the file's own code may raise anything
            raise InputError(f"cannot convert {path.name} ({first_line(error)}): export it to ONNX yourself") from error
        network = OnnxNetwork.open(copy, output=output)
    network.identity = Identity(str(path), sha256(path), found.value)
    return network


def _export_script(module: torch.jit.ScriptModule, path: Path) -> None:
    """TorchScript does not record its input's shape, so the usual ones are tried."""
    for shape in ((channels, side, side) for side in (224, 32, 28, 64, 96, 128, 256, 299, 384) for channels in (3, 1)):
        try:
            module(torch.zeros(2, *shape))
        except RuntimeError:
            continue
        axes = {"pixels": {0: "batch", 2: "height", 3: "width"}}
        torch.onnx.export(
            module, (torch.zeros(2, *shape),), path, input_names=["pixels"], dynamic_axes=axes, dynamo=False
        )
        return
    raise ValueError("it runs at none of the usual input sizes")
