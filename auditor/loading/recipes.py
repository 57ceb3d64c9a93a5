"""The preprocessing that a model may want when nobody wrote it down."""

import math
from dataclasses import replace

from auditor.core.errors import InputError
from auditor.models.preprocessing import PHOTO_SIDE, Hints, Preprocessing
from auditor.models.resampling import Crop, Size
from auditor.models.shrinking import SHAPE_FAULTS, Shrinking

_PLAIN = Hints(scale=1.0, mean=(0.0,), std=(1.0,))
_IMAGENET = Hints(scale=1.0, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_RECIPES = (
    _PLAIN,
    _IMAGENET,
    Hints(scale=1.0, mean=(0.5,), std=(0.5,)),
    Hints(scale=255.0, mean=(0.0,), std=(1.0,)),
    Hints(scale=1.0, mean=(0.48145466, 0.4578275, 0.40821073), std=(0.26862954, 0.26130258, 0.27577711)),  # CLIP
    Hints(scale=255.0, mean=(123.68, 116.779, 103.939), std=(1.0,)),  # Caffe
)
_SMALL_IMAGE_RECIPES = (
    Hints(scale=1.0, mean=(0.4914, 0.4822, 0.4465), std=(0.247, 0.2435, 0.2616)),  # CIFAR-10
    Hints(scale=1.0, mean=(0.4914, 0.4822, 0.4465), std=(0.2023, 0.1994, 0.201)),  # CIFAR-10, as widely copied
    Hints(scale=1.0, mean=(0.1307,), std=(0.3081,), channels=1),  # MNIST
)
_PHOTO_CROP = 0.875
_TUNED_SIDE = 64  # from here up, a model is most often a fine-tuned ImageNet backbone
_LARGEST_NATIVE_SIDE = 400
_GUESSED_SIDES = (224, 32, 160, 128, 192, 256, 96, 64, 288, 299, 384)


def geometries(flags: Hints, stated: Hints, image_size: Size, grey: bool) -> list[Preprocessing]:
    """The input shapes to try, likeliest first. The model may run at none, some or all of them."""
    known = flags.over(stated)
    channels = [known.channels] if known.channels else [1, 3] if grey else [3, 1]
    shapes = [
        Preprocessing(count, size, _PHOTO_CROP if min(size) >= PHOTO_SIDE else 1.0, framing=known.framing)
        for size in _sizes(flags, stated, image_size)
        for count in channels
    ]
    if known.shrinking:
        shapes = [shrunk for shape in shapes if (shrunk := _shrunk(shape, known.shrinking))] or shapes
    if known.flat and known.channels == 3:
        shapes += [replace(shape, interleaved=True) for shape in shapes]
    return shapes


def _sizes(flags: Hints, stated: Hints, image_size: Size) -> list[Size]:
    """Of what the model is given, before any shrinking of its own."""
    shrinking = stated.shrinking
    if size := flags.size or (shrinking.outer if shrinking else stated.size):
        return [size]
    if shrinking and shrinking.inner:
        return [image_size]
    native = [image_size] if max(image_size) <= _LARGEST_NATIVE_SIDE or shrinking else []
    usual = [stated.usual_size] if stated.usual_size else []
    return list(dict.fromkeys([*native, *usual, *((side, side) for side in _GUESSED_SIDES)]))


def _shrunk(shape: Preprocessing, shrinking: Shrinking) -> Preprocessing | None:
    """None if the model cannot shrink an image of this size."""
    if shape.size == shrinking.inner:
        return shape
    try:
        steps = shrinking.steps_at(shape.size)
    except SHAPE_FAULTS:
        return None
    if not steps or math.prod(steps[-1].size) >= math.prod(shape.size):
        return shape  # small images that the model enlarges are searched as they are
    takes_images_as_they_are = shrinking.suits_any_size() and not isinstance(steps[0], Crop)
    outer = None if takes_images_as_they_are else shape.size
    crops_by_habit = min(steps[-1].size) >= PHOTO_SIDE and not any(isinstance(step, Crop) for step in steps)
    return replace(
        shape, size=steps[-1].size, crop=shape.crop if crops_by_habit else 1.0, steps=steps, outer_size=outer
    )


def recipes(geometry: Preprocessing, flags: Hints, stated: Hints) -> list[Preprocessing]:
    """Every candidate that the flags allow. The first is what the flags, the model's files or habit would choose."""
    for name, values in (("--mean", flags.mean), ("--std", flags.std)):
        if values and len(values) not in (1, geometry.channels):
            raise InputError(f"{name} has {len(values)} values, and the model takes {geometry.channels} channels")
    if flags.mean or flags.std:
        in_bytes = max(*(flags.mean or ()), *(flags.std or ()), 0) > 2
        return [_built(geometry, flags.over(replace(_PLAIN, scale=255.0 if in_bytes else stated.scale or 1.0)))]
    habit = (
        _IMAGENET if min(geometry.size) >= _TUNED_SIDE and geometry.channels == 3 and stated.scale is None else _PLAIN
    )
    found = [stated.over(habit)]
    for recipe in _RECIPES + (_SMALL_IMAGE_RECIPES if min(geometry.size) < PHOTO_SIDE else ()):
        if len(recipe.mean or ()) <= geometry.channels and recipe.channels in (None, geometry.channels):
            found.append(replace(recipe, bgr=False))
    flipped = [_flipped(recipe) for recipe in found] if geometry.channels == 3 else []
    ordered = [found[0], *flipped[:1], *found[1:], *flipped[1:]]
    allowed = [r for r in ordered if flags.scale in (None, r.scale) and flags.bgr in (None, bool(r.bgr))]
    return list(dict.fromkeys(_built(geometry, flags.over(recipe)) for recipe in allowed or [_PLAIN]))


def _flipped(recipe: Hints) -> Hints:
    return replace(
        recipe, bgr=not recipe.bgr, mean=recipe.mean and recipe.mean[::-1], std=recipe.std and recipe.std[::-1]
    )


def _built(geometry: Preprocessing, hints: Hints) -> Preprocessing:
    return replace(
        geometry, scale=hints.scale or 1.0, mean=hints.mean or (0.0,), std=hints.std or (1.0,), bgr=bool(hints.bgr)
    )
