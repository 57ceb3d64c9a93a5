"""A timm model from its config.json, built as timm's own loader builds it."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.core.extras import optional
from auditor.models.preprocessing import Hints
from auditor.models.processors import timm_hints
from auditor.models.pytorch.architectures import IMAGENET_CLASSES, Architecture, Weights, class_count, imagenet_names
from auditor.models.pytorch.budget import within_size_of
from auditor.models.pytorch.candidates import Selection, select
from auditor.models.pytorch.contents import Contents
from auditor.models.pytorch.matching import matches
from auditor.models.pytorch.network import Built
from auditor.models.settings import CONFIG

# These steer the loader, and could make it read or fetch other weights. timm ignores them too.
_LOADER_ARGUMENTS = {
    "model_name", "pretrained", "pretrained_backbone", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path",
    "cache_dir", "scriptable", "exportable", "no_jit", "model_cls", "variant", "model_cfg", "feature_cfg",
    "pretrained_strict", "pretrained_filter_fn", "kwargs_filter", "pretrained_model_args", "pruned", "device", "dtype",
}  # fmt: skip


def select_timm(config: Mapping[str, Any], contents: Contents, wanted: str | None) -> Selection:
    name = config["architecture"].partition(".")[0]
    timm = optional("timm", "a timm model")
    if not (name.isidentifier() and timm.is_model(name)):  # anything else could name a file or another repository
        raise InputError(f"{name[:80]!r} is not an architecture of timm {timm.__version__}")
    arguments = {key: value for key, value in (config.get("model_args") or {}).items() if key not in _LOADER_ARGUMENTS}
    hints, shapes = stated_hints(config), _shapes(config, arguments)

    def make(state: Weights) -> Built:
        settings = shapes | {"num_classes": _classes(config, class_count(state))}
        with within_size_of(contents.tensors, CONFIG):
            return Built(timm.create_model(name, pretrained_cfg=settings, **arguments), "timm", hints)

    architecture = Architecture(name, make)
    if all(match.fault for match in matches(contents, [architecture])):
        contents = _converted(contents, sys.modules[timm.model_entrypoint(name).__module__], make({}).module)
    return select(contents, [architecture], wanted, guessed=False)


def stated_hints(config: Mapping[str, Any]) -> Hints:
    settings = config.get("pretrained_cfg", config)
    arguments = config.get("model_args") or {}
    classes = arguments.get("num_classes", _classes(config, None))
    labels = config.get("label_names") or settings.get("label_names") or settings.get("labels")
    if isinstance(labels, dict):
        labels = [labels.get(str(index), index) for index in range(classes or len(labels))]
    is_imagenet = classes == IMAGENET_CLASSES == settings.get("num_classes", classes)
    names = tuple(map(str, labels)) if labels else imagenet_names() if is_imagenet else None
    hints = timm_hints({**settings, "input_size": _shapes(config, arguments)["input_size"]})
    return replace(hints, task="embedding") if classes == 0 else replace(hints, class_names=names)


def _classes(config: Mapping[str, Any], otherwise: int | None) -> int | None:
    classes: int | None = config.get("num_classes", config.get("pretrained_cfg", {}).get("num_classes", otherwise))
    return classes


def _shapes(config: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """All that timm reads from a pretrained_cfg to build a model. The rest says where to find weights."""
    settings = config.get("pretrained_cfg", config)
    channels, height, width = settings.get("input_size") or (3, 224, 224)
    takes_any_size = arguments.get("dynamic_img_size") or arguments.get("strict_img_size") is False
    is_fixed, side = bool(settings.get("fixed_input_size")) and not takes_any_size, arguments.get("img_size")
    sides = (side, side) if isinstance(side, int) else tuple(side or (height, width))
    if max(height, width, *sides) > limits.INPUT_SIDE:
        raise InputError(f"{CONFIG} asks for an input past the limit of {limits.INPUT_SIDE} px")
    size = sides if is_fixed else (height, width)
    return {"input_size": (arguments.get("in_chans", channels), *size), "fixed_input_size": is_fixed}


def _converted(contents: Contents, family: Any, module: nn.Module) -> Contents:
    """Many of timm's published weights have an older layout, which it converts as it loads them."""
    if not hasattr(family, "checkpoint_filter_fn") or set(contents.homes.values()) != {""}:
        return contents
    try:
        tensors = dict(family.checkpoint_filter_fn(dict(contents.tensors), module))
    except LookupError, AssertionError, ValueError, RuntimeError, AttributeError:
        return contents  # of no layout that it knows, and the mismatch says more than this error would
    return replace(contents, tensors=tensors, homes=dict.fromkeys(tensors, ""))
