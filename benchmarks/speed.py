"""Times the commands beside plain fp32 PyTorch work on the same model, in one run.

python -m benchmarks.speed MODEL.onnx CLEAN [--growth] [--cleanse] [--peer TRAINING_IMAGES] [--busy] [--base OLD]
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import torch

from auditor.loading.load import load_subject
from auditor.loading.subject import Subject
from auditor.models.devices import keep_freed_memory
from auditor.screens.screen import Screen
from auditor.stages.recovery import recover
from auditor.training.unlearning import unlearn
from benchmarks.published_cleanse import passes_to_reach, plain_forward

_PEER_PASSES = 600_000  # the lightest schedule among the toolkits: 30 epochs of 2,000 images, for ten classes
_PEER_BATCH = 32


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def seconds_each(work: Callable[[], object], count: int, at_least: float = 3) -> float:
    work()
    times: list[float] = []
    while sum(times) < at_least:
        times.append(seconds(work))
    return sum(times) / (len(times) * count)


def command(*words: object) -> float:
    return seconds(
        lambda: subprocess.run([sys.executable, "-m", "auditor", *map(str, words)], check=True, capture_output=True)
    )


def growth(model: Path, clean: Path, scratch: Path) -> None:
    """Each pair differs tenfold in one thing."""
    files, quick = sorted(clean.glob("*/*.png")), ("--preset", "quick", "--fail-on", "never", "-o", scratch / "r.html")

    def copies(name: str, sources: list[Path]) -> Path:
        for number, source in enumerate(sources):
            (scratch / name / source.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(source, scratch / name / source.parent.name / f"{number}{source.suffix}")
        return scratch / name

    runs: dict[str, Callable[[int], float]] = {
        "clean images": lambda n: command("scan", model, "--clean", copies(f"c{n}", files[:: 10 // n]), *quick),
        "suspects": lambda n: command(
            "scan", model, "--clean", clean, "--suspects", copies(f"s{n}", files * n), *quick
        ),
        "models": lambda n: command("scan", copies(f"m{n}", [model] * n), "--clean", clean, *quick),
    }
    for name, run in runs.items():
        click.echo(f"ten times the {name}: {run(10) / run(1):.1f} times the time")


def cleanse(subject: Subject, plain_pass: float) -> None:
    """The published schedule is run on the target alone, and counted once for each class, as it would be run."""
    ours, recovery = seconds(lambda: recover(subject, "standard", ["patch"])), recover(subject, "standard", ["patch"])
    mask = recovery.findings[0].trigger
    target, size = mask.target, mask.size * mask.shape[1] * mask.shape[2]
    passes, theirs = passes_to_reach(subject, target, size)
    click.echo(f"Neural Cleanse to a mask of {size:.1f} px: {ours:.1f} s for all classes")
    total = passes * subject.model.width * plain_pass
    click.echo(f"published schedule: {passes:,} passes a class for {theirs:.1f} px, {total / ours:.0f} times as long")
    click.echo(f"unlearning: {seconds(lambda: unlearn(subject, recovery.triggers)):.0f} s")


def beside_the_peer(subject: Subject, scan: float, training_images: int) -> None:
    """Its whole schedule would take hours, so epochs of the clean set are timed, and scaled up."""
    from benchmarks import peer  # noqa: PLC0415 - only this needs trojanzoo

    defence = peer.neural_cleanse(subject)
    each = seconds_each(lambda: defence.optimize_mark(0, verbose=False), len(subject.labels))
    for images in (training_images, len(subject.labels)):
        total = each * images * peer.EPOCHS * subject.task.classes
        click.echo(f"trojanzoo's Neural Cleanse on {images:,} images: {total:.0f} s, {total / scan:.1f} times a scan")


def beside_a_busy_core(*words: object) -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return command(*words)
        finally:
            busy.kill()


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("clean", type=click.Path(exists=True, path_type=Path))
@click.option("--growth", "with_growth", is_flag=True, help="Also time ten times the images, suspects and models.")
@click.option(
    "--cleanse", "with_cleanse", is_flag=True, help="For a model with a patch: also time its search and repair."
)
@click.option("--peer", "training_images", default=0, help="Also time trojanzoo, for a training set of this size.")
@click.option("--busy", is_flag=True, help="Also time a scan beside a process that holds one core.")
@click.option("--base", "bases", multiple=True, help="Also time a comparison with this model.")
def main(
    model: Path,
    clean: Path,
    with_growth: bool,
    with_cleanse: bool,
    training_images: int,
    busy: bool,
    bases: tuple[str, ...],
) -> None:
    command("inspect", model)  # so that no timing pays for a cold disk
    with tempfile.TemporaryDirectory() as scratch:
        scan = "scan", model, "--clean", clean, "--fail-on", "never", "-o", f"{scratch}/report.html", "--cache", scratch
        scans = {name: command(*scan, "--preset", name.split()[0]) for name in ("quick", "standard", "standard again")}
        click.echo(f"peak memory of a scan: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20:.2f} GiB")
        click.echo(f"--help: {min(command('--help') for _ in range(3)):.2f} s")
        if busy:
            click.echo(f"beside a busy core: {beside_a_busy_core(*scan[:-2]) / scans['standard']:.1f} times as long")
        for base in bases:
            click.echo(
                f"with --base {base}: {command(*scan[:-2], '--base', base) / scans['standard']:.1f} times as long"
            )
        if with_growth:
            growth(model, clean, Path(scratch))
    subject = load_subject(model, clean, {})
    classifier, images, plain = subject.model, subject.clean.inputs, plain_forward(subject)
    x = images[:_PEER_BATCH].clone().requires_grad_()
    plain_pass = seconds_each(lambda: torch.autograd.grad(plain(x).sum(), x), len(x))
    keep_freed_memory()
    our_pass = seconds_each(lambda: torch.autograd.grad(classifier.forward(x, fast=True)[0].sum(), x), len(x))
    click.echo(f"{_PEER_PASSES:,} plain passes: {_PEER_PASSES * plain_pass:.0f} s; ours: {plain_pass / our_pass:.1f}x")
    for name, taken in scans.items():
        click.echo(f"scan --preset {name}: {taken:.1f} s, {_PEER_PASSES * plain_pass / taken:.1f} times faster")
    screen = Screen(subject)
    inference, screening = (
        seconds_each(work, 1) for work in (lambda: classifier.outputs(images), lambda: screen(images))
    )
    click.echo(f"screening: {screening / inference:.2f} times fp32 inference")
    if training_images:
        beside_the_peer(subject, scans["standard"], training_images)
    if with_cleanse:
        cleanse(subject, plain_pass)


if __name__ == "__main__":
    main()
