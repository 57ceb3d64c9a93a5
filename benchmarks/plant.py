"""Plants each attack with `plant`'s defaults, and measures it on test images.

python -m benchmarks.plant MODEL DATA.npz [ATTACK...]
"""

import tempfile
from pathlib import Path

import click

from auditor.api.plant import plant
from auditor.api.replay import replay
from auditor.models.devices import keep_freed_memory
from auditor.training.planting import ATTACKS
from benchmarks.photos.sets import read_contact_sheet

_TESTS = 2000


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("attacks", nargs=-1)
def main(model: Path, data: Path, attacks: tuple[str, ...]) -> None:
    keep_freed_memory()
    splits = (read_contact_sheet(data, split) for split in ("train", "test"))
    training, (images, labels) = ((split.pixels / 255, split.labels) for split in splits)
    parts = list(zip(images[-_TESTS:].split(500), labels[-_TESTS:].split(500), strict=True))  # a clean set holds 500
    click.echo("| Attack | C-Acc before | After | ASR |\n" + "| --- " * 4 + "|")
    for attack in attacks or [name for name, each in ATTACKS.items() if each.medium == "image"]:
        with tempfile.TemporaryDirectory() as scratch:
            path, trigger, *_ = plant(model, training, Path(scratch, "m.onnx"), attack=attack, target=2).files
            before, after = ([replay(each, part, trigger=trigger) for part in parts] for each in (model, path))
        columns = [r.counts.c_acc for r in before], [r.counts.c_acc for r in after], [r.counts.asr for r in after]
        cells = (f"{100 * sum(r.hits for r in rates) / sum(r.total for r in rates):.1f}" for rates in columns)
        click.echo(f"| {attack} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
