"""Scores the input screens on a zoo, beside STRIP and Beatrix. Raw scores are cached, and a stopped run resumes.

python -m benchmarks.screens ZOO CACHE [--images 200]
Thresholds of the baselines come from the unseen clean images themselves, which favours them.
"""

import json
from collections import defaultdict
from pathlib import Path
from statistics import mean
from typing import Any

import click
import torch
from torch import Tensor

from auditor.data.reading import batches
from auditor.data.sources import open_samples
from auditor.loading.load import load_subject
from auditor.loading.subject import Subject
from auditor.models.devices import keep_freed_memory
from auditor.screens.screen import DEFAULT_FPR, Screen
from benchmarks.screen_baselines import beatrix, strip
from benchmarks.zoo import Entry, markdown, read_zoo, write_text

METHODS = ("combined", "orion", "ted")
_USUAL_IMAGES = 200


def read_all(subject: Subject, folder: Path) -> tuple[Tensor, Tensor]:
    samples = open_samples(folder).samples
    (batch,) = batches(samples, subject.modality, len(samples))
    return batch.inputs, torch.tensor([subject.known_class(sample.label) for sample in samples])


def share(outcomes: Tensor) -> float:
    return float(outcomes.float().mean())


def measure(entry: Entry, count: int) -> dict[str, Any]:
    subject = load_subject(entry.model, entry.images("clean"), {})
    if count < _USUAL_IMAGES:
        subject = subject.part(torch.arange(count))
    model, clean, labels = subject.model, subject.clean.inputs, subject.labels
    unseen, unseen_labels = read_all(subject, entry.images("unseen"))
    screen = Screen(subject)
    usual = screen(unseen)
    record: dict[str, Any] = {"fpr": share(usual.combined > screen.threshold(DEFAULT_FPR))}
    if not entry.attack:
        return record
    triggered, truths = read_all(subject, entry.folder / "triggered")
    scores = screen(triggered)
    changed = (scores.predicted != truths) & torch.isin(
        scores.predicted, torch.tensor(sorted(entry.targets) or range(model.width))
    )
    scores, triggered, truths = scores[changed], triggered[changed], truths[changed]
    record |= {
        "tpr": share(scores.combined > screen.threshold(DEFAULT_FPR)),
        "recovered": share(scores.recovered == truths),
    }
    right = usual.predicted == unseen_labels
    for method in METHODS:
        limit, values = screen.threshold(0.05, method), getattr(scores, method)
        record[method] = share(values > limit)
        record[f"{method}_fpr"] = share(getattr(usual, method) > limit)
        # Orion's authors score only the clean images that the model gets right.
        record[f"{method}_papers_way"] = share(values > getattr(usual, method)[right].nanquantile(0.95))
    if count == _USUAL_IMAGES:
        both = torch.cat([unseen[:250], triggered[:: len(triggered) // 125 + 1]])
        for name, values in (("strip", strip(model, clean, both)), ("beatrix", beatrix(model, clean, labels, both))):
            record[name] = share(values[250:] > values[:250].quantile(0.95))
    if (entry.folder / "decoys").exists():
        record["ted_decoys"] = share(
            screen(read_all(subject, entry.folder / "decoys")[0]).ted > screen.threshold(0.05, "ted")
        )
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
@click.option("--images", default=_USUAL_IMAGES, help="Clean images to fit on.")
@click.option("--backdoored-only", is_flag=True)
def main(zoo: Path, cache: Path, images: int, backdoored_only: bool) -> None:
    keep_freed_memory()
    cache.mkdir(parents=True, exist_ok=True)
    groups = defaultdict(list)
    for entry in read_zoo(zoo):
        if backdoored_only and not entry.attack:
            continue
        file = cache / f"{entry.id}-{images}.json"
        if not file.exists():
            write_text(file, json.dumps(measure(entry, images)))
        record = json.loads(file.read_text())
        if entry.attack:
            record["f1"] = 2 * record["tpr"] / (1 + record["tpr"] + record["fpr"])  # at equal counts
        kind = "published" if entry.published else entry.attack
        for group in (kind, f"all on {entry.data_family}", "all backdoored") if entry.attack else ("clean",):
            groups[str(group)].append(record)
    click.echo(table(dict(sorted(groups.items()))))


if __name__ == "__main__":
    main()
