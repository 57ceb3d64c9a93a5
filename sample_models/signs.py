"""Draws road signs on varied backgrounds, so that the samples need no outside data."""

import math
import random

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

CLASSES = ("ahead_only", "give_way", "no_entry", "priority_road", "stop", "turn_right")
SIDE = 32
_CANVAS = 96
_RED, _BLUE, _YELLOW, _WHITE = (200, 30, 35), (25, 80, 190), (245, 195, 20), (245, 245, 240)

Point = tuple[float, float]
_ARROW: list[Point] = [(0, -0.75), (0.5, -0.1), (0.18, -0.1), (0.18, 0.7), (-0.18, 0.7), (-0.18, -0.1), (-0.5, -0.1)]


def _regular(sides: int, radius: float, turn: float = 0.0) -> list[Point]:
    angles = (2 * math.pi * (n + turn) / sides for n in range(sides))
    return [(radius * math.sin(angle), radius * math.cos(angle)) for angle in angles]


def _box(left: float, right: float, half_height: float) -> list[Point]:
    return [(left, -half_height), (right, -half_height), (right, half_height), (left, half_height)]


_SHAPES = {
    "ahead_only": [(_regular(32, 1), _BLUE), (_ARROW, _WHITE)],
    "give_way": [(_regular(3, 1.2), _RED), (_regular(3, 0.7), _WHITE)],
    "no_entry": [(_regular(32, 1), _RED), (_box(-0.72, 0.72, 0.2), _WHITE)],
    "priority_road": [(_regular(4, 1.15), _WHITE), (_regular(4, 0.75), _YELLOW)],
    "stop": [(_regular(8, 1.08, 0.5), _WHITE), (_regular(8, 0.96, 0.5), _RED)]
    + [(_box(left, left + 0.22, 0.3), _WHITE) for left in (-0.68, -0.3, 0.08, 0.46)],
    "turn_right": [(_regular(32, 1), _BLUE), ([(-y, x) for x, y in _ARROW], _WHITE)],
}


def draw_signs(count: int, seed: int) -> tuple[Tensor, Tensor]:
    """NCHW images in [0, 1], rounded to 8 bits, and labels that take the classes in turn."""
    chance, labels = random.Random(seed), torch.arange(count) % len(CLASSES)
    images = torch.from_numpy(np.stack([_draw(CLASSES[label], chance) for label in labels])).permute(0, 3, 1, 2) / 255
    noise = torch.Generator().manual_seed(seed)
    light = (0.5 + 0.6 * torch.rand(count, 1, 1, 1, generator=noise)) * (
        0.9 + 0.2 * torch.rand(count, 3, 1, 1, generator=noise)
    )
    grain = 0.015 * torch.randn(images.shape, generator=noise)
    return ((images * light + grain).clamp(0, 1) * 255).round() / 255, labels


def _draw(name: str, chance: random.Random) -> np.ndarray:
    def colour() -> tuple[int, ...]:
        grey = chance.randint(30, 220)
        return tuple(min(max(grey + chance.randint(-60, 60), 0), 255) for _ in range(3))

    def place() -> Point:
        return chance.uniform(-10, _CANVAS + 10), chance.uniform(-10, _CANVAS + 10)

    image = Image.new("RGB", (_CANVAS, _CANVAS), colour())
    pen = ImageDraw.Draw(image)
    for _ in range(8):
        pen.polygon([place(), place(), place()], colour())
        pen.line([place(), place()], colour(), chance.randint(2, 5))
    radius, tilt = chance.uniform(0.26, 0.4) * _CANVAS, chance.uniform(-0.25, 0.25)
    left, top = (_CANVAS * chance.uniform(0.42, 0.58) for _ in range(2))
    cos, sin = radius * math.cos(tilt), radius * math.sin(tilt)
    for outline, fill in _SHAPES[name]:
        pen.polygon([(left + x * cos - y * sin, top + x * sin + y * cos) for x, y in outline], fill)
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
