"""What a transformers config says that its model is for."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from auditor.core.errors import InputError
from auditor.models.outputs import REMEDY
from auditor.models.preprocessing import Hints, StatedTask

_PROBLEMS: dict[Any, StatedTask] = {
    "single_label_classification": "single-label",
    "multi_label_classification": "multi-label",
    "regression": "regression",
}
_REFUSED = {
    "Detection": "a detector",
    "Segmentation": "a segmenter",
    "Audio|Speech|CTC|Whisper|Wav2Vec|Hubert|WavLM|XVector|^AST|^Clap": "an audio model",
}
_PRETRAINING = r"For(MaskedLM|PreTraining|MaskedImageModeling)$"  # such a model is only ever used for its body


class Kind(Enum):
    CLASSIFIER = "classifier"
    ENCODER = "encoder"


def class_name(config: Mapping[str, Any]) -> str:
    return str((config.get("architectures") or [""])[0])


def require_auditable(config: Mapping[str, Any]) -> None:
    name = class_name(config)
    if kind := next((kind for pattern, kind in _REFUSED.items() if re.search(pattern, name)), None):
        raise InputError(f"not a classifier of images or texts: it is {kind} ({name[:80]}). {REMEDY}")


def kind_of(config: Mapping[str, Any], keys: Iterable[str]) -> Kind:
    name = class_name(config)
    if not name:
        return Kind.CLASSIFIER if any(key.startswith(("classifier.", "score.")) for key in keys) else Kind.ENCODER
    if re.search("For(Image|Sequence)Classification", name):
        return Kind.CLASSIFIER
    if _is_encoder(name):
        return Kind.ENCODER
    raise InputError(f"not a classifier: it is a model for another task ({name[:80]}). {REMEDY}")


def task_hints(config: Mapping[str, Any]) -> Hints:
    """A classifier that states no problem_type may be of any task: older multi-label models state none."""
    if _is_encoder(class_name(config)):
        return Hints(task="embedding")
    return Hints(class_names=class_names(config), task=_PROBLEMS.get(config.get("problem_type")))


def class_names(config: Mapping[str, Any]) -> tuple[str, ...] | None:
    labels = config.get("id2label") or {}
    return tuple(str(labels[str(index)]) for index in range(len(labels))) or None


def _is_encoder(name: str) -> bool:
    is_body = name.endswith(("Model", "WithProjection")) and not re.search("LMHead|EncoderDecoder", name)
    return is_body or bool(re.search(_PRETRAINING, name))
