"""Scores the input screens on a zoo, beside STRIP and Beatrix. Raw scores are cached, and a stopped run resumes.

python -m benchmarks.screens ZOO CACHE [ID...] [--images 200] [--triggers FOLDER] [--baselines]
Each model draws its own clean set from the clean and unseen images, and is measured on the rest: under one shared set
every model would have the same luck. The baselines' thresholds come from the test images, which favours them.
"""

import json
import zlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

import click
import torch
from torch import Tensor

from auditor.api.settings import open_triggers
from auditor.data.reading import batches
from auditor.data.sources import open_samples
from auditor.data.splits import interleaved
from auditor.loading.load import load_subject
from auditor.loading.subject import Subject
from auditor.models.devices import keep_freed_memory
from auditor.screens.relabelling import SURE, Relabeller
from auditor.screens.screen import DEFAULT_FPR
from auditor.stages.screen_fitting import fit_screen
from auditor.triggers import BaseTrigger
from benchmarks.screen_baselines import beatrix, strip
from benchmarks.zoo import Entry, markdown, read_zoo, write_text

METHODS = ("combined", "orion", "ted")
_TRIGGERED, _RELABELLED = 250, 60  # at most, a model


def read_all(subject: Subject, folder: Path) -> tuple[Tensor, Tensor]:
    samples = open_samples(folder).samples
    (batch,) = batches(samples, subject.modality, len(samples))
    return batch.inputs, torch.tensor([subject.known_class(sample.label) for sample in samples])


def share(outcomes: Tensor) -> float:
    return float(outcomes.float().mean())


def redrawn(entry: Entry, count: int) -> tuple[Subject, Subject]:
    """A balanced clean set of this model's own, and the other clean images."""
    subject = load_subject(entry.model, entry.images("clean"), {"task": "single-label"})
    clean, unseen = (open_samples(entry.images(name)) for name in ("clean", "unseen"))
    pool = subject.on_set(replace(clean, samples=clean.samples + unseen.samples))
    order = interleaved(pool.labels, zlib.crc32(entry.id.encode()))
    return pool.part(order[:count]), pool.part(order[count:])


def successful(entry: Entry, subject: Subject) -> tuple[Tensor, Tensor]:
    """Triggered images whose answer the trigger changed, and their true classes."""
    images, truths = read_all(subject, entry.folder / "triggered")
    images, truths = (each[:: len(truths) // _TRIGGERED + 1] for each in (images, truths))
    answers = subject.model.outputs(images).argmax(1).cpu()
    changed = (answers != truths) & torch.isin(
        answers, torch.tensor(sorted(entry.targets) or range(subject.model.width))
    )
    return images[changed], truths[changed]


def measure(entry: Entry, count: int, triggers: list[BaseTrigger], baselines: bool) -> dict[str, Any]:
    subject, rest = redrawn(entry, count)
    screen, unseen = fit_screen(subject, triggers), rest.clean.inputs
    usual, limit = screen(unseen), screen.threshold(DEFAULT_FPR)
    record: dict[str, Any] = {"fpr": share(usual.combined > limit)}
    record["fpr_over_4%"] = record["fpr"] > 2 * DEFAULT_FPR
    if not entry.attack:
        return record
    triggered, truths = successful(entry, subject)
    scores = screen(triggered)
    record["tpr"] = share(scores.combined > limit)
    record["f1"] = 2 * record["tpr"] / (1 + record["tpr"] + record["fpr"])  # at equal counts
    some = slice(None, None, len(truths) // _RELABELLED + 1)
    confidence, labels = Relabeller(screen).of_images(triggered[some], scores[some]).max(1)
    given = (confidence >= SURE) & (scores.combined[some] > limit)
    record |= {"labelled": share(given), "labelled_rightly": share(given & (labels == truths[some]))}
    for method in METHODS:
        record[method] = share(getattr(scores, method) > screen.threshold(0.05, method))
    if baselines:
        model, clean, both = subject.model, subject.clean.inputs, torch.cat([unseen[:250], triggered])
        for name, values in (
            ("strip", strip(model, clean, both)),
            ("beatrix", beatrix(model, clean, subject.labels, both)),
        ):
            usual_values, triggered_values = values.tensor_split([len(both) - len(triggered)])
            record[name] = share(triggered_values > usual_values.quantile(0.95))
    if (entry.folder / "decoys").exists():
        images, classes = read_all(subject, entry.folder / "decoys")
        decoys = screen(images)
        flagged = decoys.ted > screen.threshold(0.05, "ted")
        record |= {"ted_decoys": share(flagged), "ted_kept_decoys": share(flagged[decoys.predicted == classes])}
    return record


def table(groups: dict[str, list[dict[str, Any]]]) -> str:
    columns = list(dict.fromkeys(name for records in groups.values() for record in records for name in record))
    rows = [["Models", "n", *columns]]
    for group, records in groups.items():
        values = ([record[name] for record in records if name in record] for name in columns)
        rows.append([group, str(len(records)), *(f"{100 * mean(v):.1f}" if v else "" for v in values)])
    return markdown(rows)


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, path_type=Path))
@click.argument("cache", type=click.Path(path_type=Path))
@click.argument("ids", nargs=-1)
@click.option("--images", default=200, help="Clean images to fit on.")
@click.option("--triggers", type=click.Path(exists=True, path_type=Path), help="The cache of benchmarks.collect.")
@click.option("--baselines", is_flag=True)
def main(zoo: Path, cache: Path, ids: tuple[str, ...], images: int, triggers: Path | None, baselines: bool) -> None:
    keep_freed_memory()
    cache.mkdir(parents=True, exist_ok=True)
    groups = defaultdict(list)
    for entry in (entry for entry in read_zoo(zoo) if entry.id in ids or not ids):
        found = open_triggers(sorted((triggers / entry.id).glob("*.npz")) if triggers else ())
        file = cache / f"{entry.id}-{images}{'-triggers' * bool(found)}{'-baselines' * baselines}.json"
        if not file.exists():
            write_text(file, json.dumps(measure(entry, images, found, baselines)))
        record = json.loads(file.read_text())
        kind = "published" if entry.published else entry.attack
        for group in (kind, f"all on {entry.data_family}", "all backdoored") if entry.attack else ("clean",):
            groups[str(group)].append(record)
    click.echo(table(dict(sorted(groups.items()))))


if __name__ == "__main__":
    main()
