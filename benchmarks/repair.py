"""Repairs every flagged model of a zoo without its real trigger, and measures it with the real one.

python -m benchmarks.repair ZOO CACHE [ID...] [--clustering]
CACHE is that of benchmarks.collect, which holds the recovered triggers. A stopped run resumes.
--clustering leaves those triggers out, and uses only each model's poisoned train/ folder.
"""

import json
import time
from pathlib import Path
from statistics import median

import click
import torch

from auditor.api.repair import held_out
from auditor.data.sources import open_samples
from auditor.loading.load import load_subject
from auditor.loading.subject import Subject
from auditor.models.devices import keep_freed_memory
from auditor.models.model import Model
from auditor.training.filtering import filtered
from auditor.training.unlearning import unlearn
from auditor.triggers import Trigger
from benchmarks.screens import read_all, share
from benchmarks.zoo import Entry, markdown, read_zoo, write_text


def rates(subject: Subject, entry: Entry, model: Model) -> list[float]:
    """C-Acc, ASR and R-Acc in percent. The zoo's all-to-all attacks send each class to the next."""
    (unseen, labels), (triggered, truths) = (
        read_all(subject, f) for f in (entry.images("unseen"), entry.folder / "triggered")
    )
    answers = model.reference(triggered).argmax(1)
    goals = torch.full_like(truths, min(entry.targets)) if entry.targets else (truths + 1) % model.width
    outcomes = (
        model.reference(unseen).argmax(1) == labels,
        *((answers == y)[truths != goals] for y in (goals, truths)),
    )
    return [100 * share(outcome) for outcome in outcomes]


def measure(entry: Entry, files: list[Path], clustering: bool) -> dict[str, list[float]]:
    subject = load_subject(entry.model, entry.images("clean"), {})
    data, poison, started = subject.part(held_out(subject)[1]), None, time.perf_counter()
    if clustering:
        data, poison, _ = filtered(data, subject.on_set(open_samples(entry.folder / "train")))
    torch.manual_seed(0)
    triggers = [] if clustering else [t for t in map(Trigger.load, files) if isinstance(t, Trigger)]
    mended = unlearn(data, triggers, poison)
    seconds = time.perf_counter() - started
    return {
        "before": rates(subject, entry, subject.model),
        "after": rates(subject, entry, mended),
        "seconds": [seconds],
    }


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, path_type=Path))
@click.argument("cache", type=click.Path(exists=True, path_type=Path))
@click.argument("ids", nargs=-1)
@click.option("--clustering", is_flag=True)
def main(zoo: Path, cache: Path, ids: tuple[str, ...], clustering: bool) -> None:
    keep_freed_memory()
    rows, records = [["Model", "Attack", "C-Acc, ASR, R-Acc before", "After", "Seconds"]], []
    for entry in read_zoo(zoo):
        files = sorted((cache / entry.id).glob("*.npz"))
        if not (entry.attack and files) or (ids and entry.id not in ids):
            continue
        file = cache / entry.id / ("clustering.json" if clustering else "repair.json")
        if not file.exists():
            write_text(file, json.dumps(measure(entry, files, clustering)))
        records.append(json.loads(file.read_text()))
        rows.append(
            [
                f"{entry.id} {entry.arch}",
                entry.attack,
                *(", ".join(f"{v:.1f}" for v in r) for r in records[-1].values()),
            ]
        )
    click.echo(markdown(rows))
    losses, left = zip(*((r["before"][0] - r["after"][0], r["after"][1]) for r in records), strict=True)
    click.echo(f"{len(records)} models: median ASR {median(left):.1f}%, median C-Acc loss {median(losses):.1f} points")


if __name__ == "__main__":
    main()
