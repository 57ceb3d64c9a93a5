"""What the folder holds of an image trigger."""

import base64
import io
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from auditor.core.errors import first_line
from auditor.core.results import Example
from auditor.data.images import to_image
from auditor.handover.enlarging import at_input_size
from auditor.handover.graph import exported
from auditor.handover.pictures import as_pictures
from auditor.triggers import Trigger

_log = logging.getLogger("auditor")


def write(trigger: Trigger, examples: Sequence[Example], encoding: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Returns what the manifest says of it."""
    for name, pixels in as_pictures(trigger).items():
        to_image(pixels).save(folder / name)
    change, shape = at_input_size(trigger, encoding)
    shown = []
    for number, example in enumerate(examples, 1):
        # A result's pictures may be JPEG, which spoils a faint trigger, so it is put on the clean one afresh.
        clean, names = _decoded(example.clean, shape), {kind: f"{number}-{kind}.png" for kind in ("clean", "triggered")}
        to_image(clean).save(folder / names["clean"])
        to_image(change(clean[None])[0]).save(folder / names["triggered"])
        shown.append(names | {"before": example.before, "after": example.after})
    try:
        (folder / "trigger.onnx").write_bytes(exported(change, shape))
    except Exception as error:  # tracing fails in many ways, and none may cost the rest of the folder
        _log.warning("the evidence script cannot apply the %s trigger: %s", trigger.kind, first_line(error))
        return {"examples": shown}
    return {"trigger": "trigger.onnx", "examples": shown}


def _decoded(data_uri: str, shape: tuple[int, ...]) -> Tensor:
    stored = Image.open(io.BytesIO(base64.b64decode(data_uri.partition(",")[2])), formats=("PNG", "JPEG"))
    image = stored.convert("L" if shape[0] == 1 else "RGB").resize((shape[2], shape[1]), Image.Resampling.BICUBIC)
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1) / 255
