"""Times the commands beside plain fp32 PyTorch work on the same model, in one run.

python -m benchmarks.speed MODEL.onnx CLEAN
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import torch

from auditor.models.devices import keep_freed_memory
from auditor.screening import fitted_screen
from auditor.subject import ModelOptions, load_subject

_PEER_PASSES = (
    600_000  # the lightest schedule among the toolkits that run Neural Cleanse: 30 epochs of 2,000, for ten classes
)
_PEER_BATCH = 32


def seconds_each(work: Callable[[], object], count: int) -> float:
    work()
    started, runs = time.perf_counter(), 0
    while time.perf_counter() - started < 4:
        work()
        runs += 1
    return (time.perf_counter() - started) / (runs * count)


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("clean", type=click.Path(exists=True, path_type=Path))
def main(model: Path, clean: Path) -> None:
    scans = {}
    with tempfile.TemporaryDirectory() as scratch:
        for preset in ("quick", "standard"):
            started = time.perf_counter()
            arguments = [
                str(model),
                "--clean",
                str(clean),
                "--preset",
                preset,
                "--fail-on",
                "never",
                "-o",
                f"{scratch}/report.html",
            ]
            subprocess.run([sys.executable, "-m", "auditor", "scan", *arguments], check=True, capture_output=True)
            scans[preset] = time.perf_counter() - started
    keep_freed_memory()
    subject = load_subject(model, clean, ModelOptions())
    classifier, images = subject.model, subject.clean.inputs
    x = images[:_PEER_BATCH].clone().requires_grad_()
    peer = _PEER_PASSES * seconds_each(lambda: torch.autograd.grad(classifier.forward(x)[0].sum(), x), len(x))
    click.echo(f"{_PEER_PASSES:,} fp32 forward and backward passes: {peer:.0f} s")
    for preset, seconds in scans.items():
        click.echo(f"scan --preset {preset}: {seconds:.1f} s, {peer / seconds:.1f} times faster")
    click.echo(f"peak memory of a scan: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20:.2f} GiB")
    screen = fitted_screen(subject)
    inference, screening = (
        seconds_each(work, len(images)) for work in (lambda: classifier.logits(images), lambda: screen(images))
    )
    click.echo(f"screening: {screening / inference:.2f} times fp32 inference")


if __name__ == "__main__":
    main()
