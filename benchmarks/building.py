"""What the generators of zoos share."""

import json
import random
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from auditor.data.images import write_class_folders
from auditor.models.devices import keep_freed_memory

_TOOK = 80.0


def write_images(folder: Path, images: Tensor, labels: Tensor) -> None:
    if not folder.exists():
        write_class_folders(folder, images, list(map(str, labels.tolist())))


def build_each(build: Callable[[int, Path], dict[str, Any]], out: Path, prefix: str, seeds: Iterable[int]) -> None:
    """`build` fills a model's folder and returns its truth line.

    A backdoor that did not take is neither clean nor backdoored, so it gets no line.
    """
    keep_freed_memory()
    for seed in seeds:
        if (folder := out / f"{prefix}{seed}").exists():
            continue
        folder.mkdir(parents=True)
        random.seed(seed)
        torch.manual_seed(seed)
        started = time.process_time()
        line = {"id": folder.name, **build(seed, folder), "seconds": round(time.process_time() - started)}
        print(json.dumps(line), flush=True)
        if line.get("asr", _TOOK) >= _TOOK:
            with (out / "truth.jsonl").open("a") as file:
                print(json.dumps(line), file=file)
