"""Hugging Face repositories and folders. Only weights and JSON are read: a repository's own code never runs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from auditor.core import limits
from auditor.core.errors import InputError, first_line
from auditor.core.extras import optional
from auditor.core.files import sha256
from auditor.models.network import Identity, Network
from auditor.models.onnx.network import OnnxNetwork
from auditor.models.places import CONFIG, PROCESSOR, WEIGHTS, read_settings, settings_hashes, takes_text, weights_file
from auditor.models.preprocessing import Hints
from auditor.models.pytorch.architectures import build, timm_hints
from auditor.models.pytorch.network import TorchNetwork
from auditor.models.pytorch.weights import read_state
from auditor.models.sniffing import Format, sniff

_HOLLOW_FACTOR = 8


def load_folder(folder: Path, title: str, commit: str | None = None) -> Network:
    weights = weights_file(folder)
    if weights is None or not (weights.suffix == ".onnx" or (folder / CONFIG).is_file()):
        raise InputError(f"{title} is not a model folder: it needs {CONFIG} and one of {', '.join(WEIGHTS)}")
    found = sniff(weights)
    settings = settings_hashes(folder)
    config = read_settings(folder / CONFIG)
    try:
        if found is Format.ONNX:
            network: Network = OnnxNetwork.open(weights)
            network.hints = network.hints.over(transformers_hints(config, read_settings(folder / PROCESSOR)))
            network.identity = replace(
                network.identity, path=title, files=network.identity.files | settings, commit=commit
            )
            return network
        state = read_state(weights, found)
        if "architecture" in config:
            module, hints, library = _timm_module(config, state), _timm_hints(config), "timm"
        else:
            module, library = _transformers_module(title, config, state), "transformers"
            hints = transformers_hints(config, read_settings(folder / PROCESSOR))
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(f"cannot build {title} from its {CONFIG}: {first_line(error)}") from error
    identity = Identity(title, sha256(weights), f"{found.value} ({library})", settings, commit)
    network = TorchNetwork(module, identity, hints)
    network.takes_text = takes_text(config)
    return network


def _timm_module(config: dict[str, Any], state: dict[str, torch.Tensor]) -> nn.Module:
    name = config["architecture"]
    if not name.isidentifier():  # anything else could name a file or another repository
        raise ValueError(f"{name!r} is not a timm architecture")
    if config.get("num_classes") == 0:
        raise InputError("not a classifier: it is a backbone with no head. Audit the model that was fine-tuned from it")
    return build(f"timm/{name}", state)[0]


def _timm_hints(config: dict[str, Any]) -> Hints:
    hints = timm_hints(config.get("pretrained_cfg", config), config.get("num_classes", 0))
    return Hints(class_names=tuple(map(str, config["label_names"])) if "label_names" in config else None).over(hints)


def _transformers_module(title: str, config: dict[str, Any], state: dict[str, torch.Tensor]) -> nn.Module:
    built = str((config.get("architectures") or ["ForImageClassification"])[0])
    if "ForImageClassification" not in built and not takes_text(config):
        kinds = {"Detection": "a detector", "Segmentation": "a segmenter", "For": "a model for another task"}
        kind = next((kind for word, kind in kinds.items() if word in built), "a backbone with no head")
        raise InputError(f"not a classifier: {title} is {kind} ({built}). Audit a model that gives one score a class")
    library = optional("transformers", "a transformers model")
    if config.get("model_type") not in library.CONFIG_MAPPING or "auto_map" in config:
        raise InputError(f"{title} needs its repository's own code, which bdaudit never runs: export it to ONNX")
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    # Some settings make transformers download kernels or other repositories; none of them changes the logits.
    safe = {key: value for key, value in config.items() if not key.startswith("_") and not _fetches(key)}
    settings = library.CONFIG_MAPPING[config["model_type"]].from_dict(safe)
    task = "SEQUENCE" if takes_text(config) else "IMAGE"
    model_class = getattr(library, f"MODEL_FOR_{task}_CLASSIFICATION_MAPPING")[type(settings)]
    if isinstance(model_class, tuple):
        model_class = next((c for c in model_class if c.__name__ == built), model_class[0])
    with torch.device("meta"):
        size = sum(parameter.numel() for parameter in model_class(settings).parameters())
    if size > _HOLLOW_FACTOR * sum(value.numel() for value in state.values()):
        raise InputError(f"{CONFIG} describes a far larger model than the weights of {title} hold")
    module, report = model_class.from_pretrained(
        None, config=settings, state_dict=state, output_loading_info=True, dtype=torch.float32
    )
    if report["missing_keys"]:
        raise InputError(f"the weights of {title} lack {sorted(report['missing_keys'])[0]}")
    return module


def _fetches(key: str) -> bool:
    return any(word in key for word in ("implementation", "kernel_config", "quantization", "pretrained", "backbone"))


def transformers_hints(config: dict[str, Any], processor: dict[str, Any]) -> Hints:
    labels = config.get("id2label") or {}
    names = tuple(str(labels[str(n)]) for n in range(len(labels))) or None
    if not processor:
        return Hints(class_names=names)
    resized = _sides(processor.get("size") or config.get("image_size") or 224)
    size = (
        _sides(processor["crop_size"])
        if processor.get("do_center_crop", True) and "crop_size" in processor
        else resized
    )
    if max(size) > limits.INPUT_SIDE:
        raise ValueError(f"an input of {size} is over the limit of {limits.INPUT_SIDE} px")
    normalised = processor.get("do_normalize", True) and "image_mean" in processor
    mean, std = (
        tuple(torch.tensor(processor[key], dtype=torch.float64).reshape(-1).tolist()) if normalised else None
        for key in ("image_mean", "image_std")
    )
    return Hints(
        size=size,
        crop=processor.get("crop_pct") or min(size[0] / resized[0], 1.0),
        scale=round(255 * processor.get("rescale_factor", 1 / 255), 6) if processor.get("do_rescale", True) else 255.0,
        mean=mean,
        std=std,
        bgr=bool(processor.get("do_flip_channel_order")),
        class_names=names,
    )


def _sides(size: int | dict[str, int]) -> tuple[int, int]:
    if isinstance(size, int):
        return size, size
    return (size["height"], size["width"]) if "height" in size else (size["shortest_edge"],) * 2
