"""The preprocessing that timm's and transformers' settings stand for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from PIL import Image

from auditor.core import limits
from auditor.core.errors import InputError
from auditor.core.extras import optional
from auditor.models.framing import Framing, Rule
from auditor.models.preprocessing import Hints
from auditor.models.resampling import Size

# Those that transformers ships for classifiers and image encoders. Some others fetch files as they are made.
_FAMILIES = (
    "Beit", "Bit", "CLIP", "ConvNext", "DeiT", "DINOv3ViT", "Donut", "EfficientNet", "Levit", "MobileNetV1",
    "MobileNetV2", "MobileViT", "Perceiver", "PoolFormer", "PPLCNet", "Pvt", "Segformer", "Siglip", "TextNet", "ViT",
)  # fmt: skip
_CONVNEXT_SQUASHES_FROM = 384
_TIMM_CROP = 0.875


def timm_hints(config: Mapping[str, Any]) -> Hints:
    """Of a pretrained_cfg."""
    channels, *sides = config.get("input_size", (3, 224, 224))
    size = _checked(sides)
    mean, std = (_floats(config[key]) if key in config else None for key in ("mean", "std"))
    resized = _checked([math.floor(side / (config.get("crop_pct") or _TIMM_CROP)) for side in size])
    rules: dict[Any, Rule] = {"squash": "squash", "border": "contain"}
    rule = rules.get(config.get("crop_mode"), "shorter edge" if resized[0] == resized[1] else "cover")
    resample = Image.Resampling[config.get("interpolation", "bicubic").upper()].value
    fill = tuple(round(255 * value) for value in mean or (0,)) if rule == "contain" else (0,)
    framing = Framing(rule, _zoom(resized, size), resample, rounds_to_even=True, fill=fill)
    return Hints(channels=int(channels), size=size, scale=1.0, mean=mean, std=std, framing=framing)


def transformers_hints(config: Mapping[str, Any], stated: Mapping[str, Any]) -> Hints:
    """Of an image processor's settings. Its class gives whatever they leave out."""
    if not stated:
        return Hints(usual_size=_sides(config["image_size"]) if "image_size" in config else None)
    family = _family(config, stated)
    processor_class = getattr(optional("transformers", "an image processor"), f"{family}ImageProcessor")
    given = {key: value for key, value in stated.items() if not key.startswith("_") and key != "auto_map"}
    if "size" not in given and "image_size" in config:
        given["size"] = config["image_size"]
    settings = processor_class.from_dict(given).to_dict()
    size, framing = _geometry(family, settings)
    return replace(_values(family, settings), size=size, framing=replace(framing, resample=_resample(settings)))


def _family(config: Mapping[str, Any], stated: Mapping[str, Any]) -> str:
    name = stated.get("image_processor_type") or stated.get("feature_extractor_type")
    if not name:
        table = optional("transformers.models.auto.image_processing_auto", "an image processor")
        names = table.IMAGE_PROCESSOR_MAPPING_NAMES.get(config.get("model_type")) or ()
        name = next(filter(None, names.values() if isinstance(names, Mapping) else names), "")
    family = str(name).partition("ImageProcessor")[0].partition("FeatureExtractor")[0]
    return family if family in _FAMILIES else "ViT"  # which follows its settings, and has no rule of its own


def _geometry(family: str, settings: Mapping[str, Any]) -> tuple[Size, Framing]:
    stated = _sides(settings["size"])
    by_shorter_edge = bool(settings["size"].get("shortest_edge"))
    crops = settings.get("do_center_crop") and settings.get("crop_size")
    size = _sides(settings["crop_size"]) if crops else stated
    rule: Rule = "shorter edge" if by_shorter_edge else "squash"
    resized: Sequence[int] = stated
    if not settings.get("do_resize", True):
        return size, Framing("unscaled" if crops else "squash")
    if family == "ConvNext" and stated[0] >= _CONVNEXT_SQUASHES_FROM:
        rule = "squash"
    elif family in ("ConvNext", "PoolFormer") and settings.get("crop_pct"):
        resized = [int(side / settings["crop_pct"]) for side in stated]
        rule = "shorter edge" if stated[0] == stated[1] else "squash"
    elif family == "Levit" and by_shorter_edge:
        resized = [int(256 / 224 * side) for side in stated]
    elif family == "PPLCNet" and settings.get("resize_short"):
        rule, resized = "cover", [settings["resize_short"]] * 2
    elif family == "Donut":
        rule = "contain"
    elif family == "Perceiver" and crops:
        return stated, Framing("square", _zoom(size, stated))
    multiple = max(int(settings.get("size_divisor") or 1), 1) if family in ("TextNet", "PPLCNet") else 1
    return size, Framing(rule, _zoom(_checked(resized), size), multiple=multiple)


def _values(family: str, settings: Mapping[str, Any]) -> Hints:
    scale = round(255 * settings["rescale_factor"], 6) if settings.get("do_rescale") else 255.0
    normalises = settings.get("do_normalize") and family != "MobileViT"
    mean, std = (_floats(settings["image_mean"]), _floats(settings["image_std"])) if normalises else ((0.0,), (1.0,))
    if family == "EfficientNet":
        offset = bool(settings.get("rescale_offset") and settings.get("do_rescale"))
        mean = tuple(value + offset for value in mean)
        if settings.get("include_top"):  # it then divides a second time
            std = tuple(value ** (2 if normalises else 1) for value in _floats(settings["image_std"]))
    if family == "PPLCNet":
        return Hints(scale=scale, mean=mean[::-1], std=std[::-1], bgr=True)
    return Hints(scale=scale, mean=mean, std=std, bgr=family == "MobileViT" and settings["do_flip_channel_order"])


def _resample(settings: Mapping[str, Any]) -> int:
    stated = settings.get("resample")
    return Image.Resampling(Image.Resampling.BILINEAR if stated is None else stated).value


def _sides(size: Any) -> Size:
    if isinstance(size, Mapping):
        return _checked([size["height"], size["width"]] if size.get("height") else [size["shortest_edge"]] * 2)
    return _checked([size, size] if isinstance(size, int) else size)


def _checked(sides: Sequence[int]) -> Size:
    height, width = map(int, sides)
    if not 1 <= min(height, width) <= max(height, width) <= limits.INPUT_SIDE:
        raise InputError(f"an input of {height}x{width} is past the limit of {limits.INPUT_SIDE} px")
    return height, width


def _zoom(resized: Size, size: Size) -> tuple[float, float]:
    return resized[0] / size[0], resized[1] / size[1]


def _floats(values: Any) -> tuple[float, ...]:
    floats = tuple(map(float, values if isinstance(values, list | tuple) else [values]))
    if len(floats) not in (1, 3):
        raise InputError(f"a mean or a standard deviation has {len(floats)} values, where an image has 1 or 3 channels")
    return floats
