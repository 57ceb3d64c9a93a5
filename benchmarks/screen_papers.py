"""Orion and TED as their authors run them, beside bdaudit's forms, to show what each departure costs.

python -m benchmarks.screen_papers ZOO DATA ID...
DATA holds the training images, from which both take the amounts that their papers had. Each cell is the share of
triggered inputs, then of decoys, above the 95th percentile of unseen clean images. In brackets it is the same with
only the clean images and decoys that the model gets right, as the authors count.
"""

from collections.abc import Callable
from pathlib import Path

import click
import torch
import torch.nn.functional as F
from torch import Tensor

from auditor.data.augment import shifted
from auditor.data.splits import interleaved
from auditor.loading.subject import Subject
from auditor.models.devices import keep_freed_memory
from auditor.models.model import spread
from auditor.screens.orion import SHARPNESS, orion_score
from auditor.screens.screen import Screen
from auditor.screens.ted import Bank
from auditor.screens.traces import mixed_pooling
from auditor.training.loop import descend
from benchmarks.photos.sets import find_set, read_contact_sheet
from benchmarks.screens import read_all, redrawn, share, successful
from benchmarks.zoo import markdown, read_zoo

Scorer = Callable[[Tensor], Tensor]
_ORION_IMAGES, _TED_IMAGES = 500, 1000
_EPOCHS, _BATCH, _CROPS = 25, 128, 5


def published_orion(subject: Subject) -> Scorer:
    """Six side nets, trained by cross-entropy. Five fixed crops stand in for a fresh one in each epoch."""
    model, layers = subject.model, spread(subject.model.layers, 6, 0.15, 0.9)

    @torch.no_grad()
    def grids(images: Tensor) -> list[Tensor]:
        passes = (model.forward(batch, layers) for batch in images.split(model.batch_size))
        return [torch.cat(each).cpu() for each in zip(*([z, *map(mixed_pooling, h)] for z, h in passes), strict=True)]

    crops = (shifted(subject.clean.inputs, *torch.randint(-4, 5, (2,)).tolist()) for _ in range(_CROPS))
    (_, *taught), labels = grids(torch.cat(list(crops))), subject.labels.repeat(_CROPS)
    heads = torch.nn.ModuleList(torch.nn.Linear(grid.shape[1], model.width) for grid in taught)

    def loss() -> Tensor:
        rows = torch.randint(len(labels), (_BATCH,))
        return torch.stack(
            [F.cross_entropy(h(g[rows]), labels[rows]) for h, g in zip(heads, taught, strict=True)]
        ).sum()

    descend([(list(heads.parameters()), 2e-3)], loss, _EPOCHS * (len(subject.labels) // _BATCH + 1))

    @torch.no_grad()
    def score(images: Tensor) -> Tensor:
        logits, *hidden = grids(images)
        return orion_score(torch.stack([h(g) for h, g in zip(heads, hidden, strict=True)], 1) / SHARPNESS, logits)

    return score


def published_ted(subject: Subject) -> Scorer:
    """Every layer flattened, a bank of the images that the model gets right, and the length of the standard ranks."""
    model, right = subject.model, subject.answers == subject.labels

    @torch.no_grad()
    def flat(images: Tensor) -> tuple[list[Tensor], Tensor]:
        logits, hidden = model.forward(images, model.layers)
        return [layer.flatten(1).cpu() for layer in (*hidden, logits)], logits.argmax(1).cpu()

    (members, _), labels = flat(subject.clean.inputs[right]), subject.labels[right]
    bank, strangers = Bank(members, labels), labels[:, None] != labels
    own = []
    for layer in members:
        distances = torch.cdist(layer, layer).fill_diagonal_(torch.inf)
        own.append((distances < distances.masked_fill(strangers, torch.inf).amin(1, keepdim=True)).sum(1).float())
    scale, mean = torch.std_mean(torch.stack(own, 1), 0)

    def score(images: Tensor) -> Tensor:
        ranks = torch.cat([bank.ranks(*flat(batch))[0] for batch in images.split(4 * model.batch_size)])
        return ((ranks - mean) / (scale + 0.2)).norm(dim=1)

    return score


def cell(values: list[Tensor], right: list[Tensor]) -> str:
    """Both lists start with the unseen clean images."""

    def rates(groups: list[Tensor]) -> str:
        return ", ".join(f"{100 * share(each > groups[0].nanquantile(0.95)):.0f}" for each in groups[1:])

    return f"{rates(values)} ({rates([each[kept] for each, kept in zip(values, right, strict=True)])})"


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, path_type=Path))
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("ids", nargs=-1, required=True)
def main(zoo: Path, data: Path, ids: tuple[str, ...]) -> None:
    keep_freed_memory()
    torch.manual_seed(0)
    rows = [["Model", "C-Acc", "Orion, 200", "Orion, 500", "As published, 500", "TED, 200", "As published, 1,000"]]
    for entry in (entry for entry in read_zoo(zoo) if entry.id in ids):
        (subject, rest), train = redrawn(entry, 200), read_contact_sheet(find_set(data, entry.dataset), "train")
        train = train[interleaved(train.labels, 0)[:_TED_IMAGES]]
        ample = subject.on_set(subject.modality.open((train.pixels, train.labels)))
        triggered = successful(entry, subject)[0]
        groups, right = [rest.clean.inputs, triggered], [rest.answers == rest.labels, torch.ones(len(triggered)) > 0]
        if (entry.folder / "decoys").exists():
            decoys, classes = read_all(subject, entry.folder / "decoys")
            groups.append(decoys)
            right.append(subject.model.outputs(decoys).argmax(1).cpu() == classes)
        some = ample.part(torch.arange(_ORION_IMAGES))
        few, more = (list(map(Screen(each), groups)) for each in (subject, some))
        cells = [cell([scores.orion for scores in each[:2]], right[:2]) for each in (few, more)]
        cells += [cell(list(map(published_orion(some), groups[:2])), right[:2])]
        cells += [cell([scores.ted for scores in few], right), cell(list(map(published_ted(ample), groups)), right)]
        rows.append([f"{entry.dataset} {entry.arch} {entry.attack}", f"{100 * share(right[0]):.0f}", *cells])
    click.echo(markdown(rows))


if __name__ == "__main__":
    main()
