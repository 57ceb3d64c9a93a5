"""Searches every model of a zoo once, and caches the raw readings and the flagged triggers. A stopped run resumes.

python -m benchmarks.collect ZOO CACHE [--images 50] [--jobs 2]
"""

import json
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import click
import torch

from auditor.checks.neural_cleanse import mask_norms
from auditor.checks.recovered import confirming_triggers
from auditor.core.files import write_text
from auditor.data.splits import interleaved
from auditor.decision.rule import Rule
from auditor.loading.preparation import ModelOptions, load_subject
from auditor.models.devices import keep_freed_memory
from auditor.search.probes import ALL_PROBES
from auditor.search.run import search
from benchmarks.mm_bd import largest_margins
from benchmarks.zoo import Entry, read_zoo


def collect(cache: Path, images: int | None, threads: int, entry: Entry) -> str:
    torch.set_num_threads(threads)
    keep_freed_memory()
    started = time.process_time()
    subject = load_subject(entry.model, entry.images("clean"), ModelOptions())
    if subject.unfit or subject.model.network.no_gradient:
        return f"{entry.id}: {subject.unfit or subject.model.network.no_gradient}"
    model, chosen = subject.model, interleaved(subject.labels, 0)[:images] if images else slice(None)
    found = search(model, subject.clean.inputs[chosen], subject.labels[chosen], ALL_PROBES, 1, 0, lambda message: None)
    record = {
        "side": max(model.shape[1:]),
        "classes": model.classes,
        "images": len(subject.labels[chosen]),
        "preprocessing": model.preprocessing.describe(),
        "seconds": time.process_time() - started,
        "readings": [asdict(candidate.reading) for candidate in found.candidates],
        "mask_norms": mask_norms(found.space),
        "margins": None if images or model.is_photo else largest_margins(model),
    }
    rule = Rule.shipped("photo" if model.is_photo else "image")
    weighed = rule.weigh([candidate.reading for candidate in found.candidates], in_scope=True)
    (cache / entry.id).mkdir(exist_ok=True)
    for number, trigger in enumerate(confirming_triggers(found.candidates, weighed, rule)):
        trigger.save(cache / entry.id / f"{number}.npz")
    write_text(cache / f"{entry.id}.json", json.dumps(record))
    return f"{entry.id}: {record['seconds']:.0f} s of CPU"


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, path_type=Path))
@click.argument("cache", type=click.Path(path_type=Path))
@click.option("--images", type=int, help="Use only this many clean images.")
@click.option("--jobs", default=1, help="Models to search at once.")
def main(zoo: Path, cache: Path, images: int | None, jobs: int) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    waiting = [entry for entry in read_zoo(zoo) if not (cache / f"{entry.id}.json").exists()]
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        for line in pool.map(partial(collect, cache, images, max(torch.get_num_threads() // jobs, 1)), waiting):
            click.echo(line)


if __name__ == "__main__":
    main()
