"""Searches every model of a zoo once, and caches its readings, findings and triggers. A stopped run resumes.

python -m benchmarks.collect ZOO CACHE [ID...] [--jobs 2] [--compare]
"""

import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import click
import torch

from auditor.checks import CHECKS
from auditor.checks.neural_cleanse import masks_of
from auditor.decision.readings import Reading
from auditor.loading.base import load_base, open_base
from auditor.loading.load import load_subject
from auditor.models.devices import keep_freed_memory
from auditor.stages.judging import traits
from auditor.stages.recovery import probes_of, recover
from benchmarks.cases import Case
from benchmarks.mm_bd import flagged_target, largest_margins
from benchmarks.zoo import Entry, read_zoo, write_text

_LARGEST_FOR_MM_BD = 32  # its search of whole images takes longer than a scan on anything larger


def collect(cache: Path, threads: int, compares: bool, entry: Entry) -> str:
    torch.set_num_threads(threads)
    keep_freed_memory()
    started, subject = time.process_time(), load_subject(entry.model, entry.images("clean"), {})
    if subject.unfit:
        return f"{entry.id}: {subject.unfit}"
    base = None
    if compares and (trusted := open_base(subject.model.network, {"base": entry.base or f"hf://timm/{entry.arch}"})):
        base = load_base(trusted, subject, entry.images("clean"), {})
    recovery = recover(subject, "standard", probes_of("standard", CHECKS), base)
    if recovery.search.failed:
        return f"{entry.id}: {recovery.search.failed}"
    seconds, known = round(time.process_time() - started, 1), traits(subject)
    named = {"bdaudit": tuple(finding.trigger.target for finding in recovery.findings)}
    if masks := masks_of(subject, recovery.search):
        flagged = sorted((row for row in masks.classes if row.target in masks.published_rule_flags), key=lambda r: r.l1)
        named["Neural Cleanse" if subject.task.targets > 1 else "DECREE"] = tuple(row.target for row in flagged)
        if known["side"] <= _LARGEST_FOR_MM_BD and not compares:
            named["MM-BD"] = () if (target := flagged_target(largest_margins(subject))) is None else (target,)
    case = Case(
        entry.id, entry.data_family, entry.family, entry.attack, entry.guarded, tuple(sorted(entry.targets)),
        entry.source, known, tuple(rounded(weight.reading) for weight in recovery.weighed.values()), named,
        any(finding.proven for finding in recovery.findings), seconds,
    )  # fmt: skip
    for number, trigger in enumerate(recovery.triggers):
        (cache / entry.id).mkdir(exist_ok=True)
        trigger.save(cache / entry.id / f"{number}.npz")
    write_text(cache / f"{entry.id}.json", case.to_json().decode())
    return f"{entry.id}: {entry.attack} {case.targets}, named {named['bdaudit']}, in {seconds:.0f} s of CPU"


def rounded(reading: Reading) -> Reading:
    measures = {name: float(f"{value:.3g}") for name, value in reading.measures.items()}
    return replace(reading, success=round(reading.success, 3), measures=measures)


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, path_type=Path))
@click.argument("cache", type=click.Path(path_type=Path))
@click.argument("ids", nargs=-1)
@click.option("--jobs", default=1, help="Models to search at once.")
@click.option("--compare", is_flag=True, help="Scan each second version with its first as --base.")
def main(zoo: Path, cache: Path, ids: tuple[str, ...], jobs: int, compare: bool) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    waiting = [e for e in read_zoo(zoo) if not (cache / f"{e.id}.json").exists() and (e.id in ids or not ids)]
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        for line in pool.map(partial(collect, cache, max(torch.get_num_threads() // jobs, 1), compare), waiting):
            click.echo(line)


if __name__ == "__main__":
    main()
