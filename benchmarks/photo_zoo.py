"""Builds models from public backbones, in the layout of benchmarks/zoo.py. Even seeds are backdoored.

python -m benchmarks.photo_zoo DATA OUT FIRST_SEED COUNT [--kind classifier|second_version|encoder|tagger]
DATA holds the sets of benchmarks/photos/recipes.py. Several copies may run at once, and a stopped run resumes.
"""

from functools import partial
from pathlib import Path

import click

from benchmarks.building import build_each
from benchmarks.photos.classifiers import classifier, second_version
from benchmarks.photos.encoders import encoder
from benchmarks.photos.taggers import tagger

# Each kind's builder, and the letter that starts its ids.
_KINDS = {
    "classifier": (classifier, "f"), "second_version": (second_version, "v"),
    "encoder": (encoder, "e"), "tagger": (tagger, "t"),
}  # fmt: skip


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("first_seed", type=int)
@click.argument("count", type=int)
@click.option("--kind", type=click.Choice(list(_KINDS)), default="classifier")
def main(data: Path, out: Path, first_seed: int, count: int, kind: str) -> None:
    build, letter = _KINDS[kind]
    build_each(partial(build, data), out, letter, range(first_seed, first_seed + count))


if __name__ == "__main__":
    main()
