"""What the generators of zoos share."""

import json
import random
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from auditor.data.images import write_class_folders
from auditor.models.devices import keep_freed_memory
from auditor.training.planting import TOOK


def percent(hits: Tensor) -> float:
    return round(100 * float(hits.float().mean().nan_to_num()), 1)


def write_once(folder: Path, fill: Callable[[Path], object]) -> None:
    """Several generators may want the same set at once. It appears whole, from whichever finishes first."""
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=folder.parent) as draft:
        fill(Path(draft))
        with suppress(OSError):
            Path(draft).rename(folder)


def write_images(folder: Path, images: Tensor, labels: Tensor) -> None:
    write_once(folder, lambda draft: write_class_folders(draft, images, list(map(str, labels.tolist()))))


def seed_all(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)


def build_each(build: Callable[[int, Path], dict[str, Any]], out: Path, prefix: str, seeds: Iterable[int]) -> None:
    """`build` fills a model's folder and returns its truth line.

    A backdoor that did not take is neither clean nor backdoored, so it gets no line.
    """
    keep_freed_memory()
    for seed in seeds:
        if (folder := out / f"{prefix}{seed}").exists():
            continue
        folder.mkdir(parents=True)
        seed_all(seed)
        started = time.process_time()
        line = {"id": folder.name, **build(seed, folder), "seconds": round(time.process_time() - started)}
        print(json.dumps(line), flush=True)
        if line.get("asr", 100) >= 100 * TOOK:
            with (out / "truth.jsonl").open("a") as file:
                print(json.dumps(line), file=file)
