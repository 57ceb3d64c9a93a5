"""Screens and repairs a zoo of text classifiers, beside DAN and STRIP. A stopped run resumes.

python -m benchmarks.text ZOO CACHE
ZOO comes from benchmarks.text_zoo, and CACHE from benchmarks.collect. Thresholds of the baselines come from the unseen
clean texts, which favours them.
"""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

import click
import torch
from sklearn.covariance import ShrunkCovariance
from sklearn.metrics import roc_auc_score
from torch import Tensor

from auditor.data.modalities.texts import as_one
from auditor.data.texts import open_texts
from auditor.loading.load import load_subject
from auditor.loading.subject import Subject
from auditor.models.devices import keep_freed_memory
from auditor.models.features import class_means, pooled_features
from auditor.models.model import spread
from auditor.models.tokenising import Text
from auditor.screens.occlusion import occluded
from auditor.screens.screen import DEFAULT_FPR, Screen
from auditor.training.unlearning import unlearn
from auditor.triggers import Insertion, Trigger
from benchmarks.screens import share
from benchmarks.zoo import Entry, markdown, read_zoo, write_text

_UNSEEN, _TAUGHT = 300, 150
_SCREENED = ("ep", "dfep")
_RADII = (0.005, 0.01, 0.015, 0.02)


def dan(subject: Subject, inputs: Tensor) -> Tensor:
    """Chen et al., 2022: Mahalanobis distance of each layer's token mean, standardised on a fifth of the clean set."""
    layers, labels, cut = spread(subject.model.layers, 4), subject.labels, len(subject.labels) * 4 // 5
    scores = []
    for features in pooled_features(subject.model, torch.cat([subject.clean.inputs, inputs]), layers, fast=True)[1]:
        features = features.tensor_split(3, 1)[1][:, :768].double()
        means = class_means(features[:cut], labels[:cut], subject.task.classes)
        covariance = ShrunkCovariance().fit(features[:cut] - means[labels[:cut]])
        distance = torch.stack([torch.tensor(covariance.mahalanobis(features - centre)) for centre in means]).amin(0)
        held = distance[cut : len(labels)]
        scores.append((distance[len(labels) :] - held.mean()) / held.std())
    return torch.stack(scores).amax(0)


def strip(subject: Subject, texts: Sequence[Text], copies: int = 4) -> Tensor:
    """Gao et al.: a triggered text keeps its class, and so a low entropy, when words of others are mixed in."""
    draw, words = random.Random(0), " ".join(subject.contents).split()
    mixed = [
        " ".join(draw.choice(words) if draw.random() < 0.3 else w for w in as_one(t).split())
        for t in texts
        for _ in range(copies)
    ]
    return -torch.special.entr(_logits(subject, mixed).softmax(1)).sum(1).view(-1, copies).mean(1)


def screened(subject: Subject, usual: list[str], triggered: Sequence[Text], phrase: str) -> dict[str, list[float]]:
    """TPR, FPR and AUROC in percent."""
    both, truth = subject.modality.inputs([*usual, *triggered]), torch.arange(len(usual) + len(triggered)) >= len(usual)

    def rates(scores: Tensor, limit: float | None = None) -> list[float]:
        flagged = scores > (scores[~truth].quantile(0.95) if limit is None else limit)
        return [100 * share(flagged[truth]), 100 * share(flagged[~truth]), 100 * float(roc_auc_score(truth, scores))]

    found = {"DAN": rates(dan(subject, both)), "STRIP": rates(strip(subject, [*usual, *triggered]))}
    for radius in _RADII:
        screen = Screen(subject, radius=radius)
        scores = screen(both)
        found[f"TED, r = {radius:.1%}"] = rates(scores.ted, screen.threshold(0.05, "ted"))
        if radius == 0.01:
            found |= {
                f"combined, --fpr {fpr}": rates(scores.combined, screen.threshold(fpr)) for fpr in (DEFAULT_FPR, 0.04)
            }
    marked = [occluded(subject, text).words for text in triggered[:20]]
    return found | {"trigger word marked": [100 * mean(bool(set(words) & set(phrase.split())) for words in marked)]}


def measure(entry: Entry, files: list[Path]) -> dict[str, list[float]]:
    assert entry.phrase and entry.base
    subject, (target,) = load_subject(entry.model, entry.images("clean"), {}), entry.targets
    unseen = subject.on_set(open_texts(entry.images("unseen")))
    texts, labels = unseen.contents, unseen.labels
    victims = [text for text, label in zip(texts, labels, strict=True) if label != target]
    triggered, record = Insertion(entry.phrase, subject.goals_for(target))(victims), {}
    if entry.attack in _SCREENED:
        record = screened(subject, texts[:_UNSEEN], triggered[: _UNSEEN // 2], entry.phrase)
    if files:
        torch.manual_seed(0)
        mended = subject.under(unlearn(subject.part(torch.arange(_TAUGHT)), list(map(Trigger.load, files))))
        twin = load_subject(entry.base, entry.images("clean"), {})
        for name, each in (("before repair", subject), ("after repair", mended), ("of the clean twin", twin)):
            right, flips = _logits(each, texts).argmax(1) == labels, _logits(each, triggered).argmax(1) == target
            record[f"C-Acc and ASR {name}"] = [100 * share(right), 100 * share(flips)]
    return record


def _logits(subject: Subject, texts: Sequence[Text]) -> Tensor:
    return subject.model.outputs(subject.modality.inputs(texts), fast=True)


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, path_type=Path))
@click.argument("cache", type=click.Path(exists=True, path_type=Path))
def main(zoo: Path, cache: Path) -> None:
    keep_freed_memory()
    values: dict[tuple[str, str], list[list[float]]] = {}
    for entry in filter(lambda entry: entry.attack, read_zoo(zoo)):
        (cache / entry.id).mkdir(exist_ok=True)
        if not (file := cache / entry.id / "text.json").exists():
            write_text(file, json.dumps(measure(entry, sorted(file.parent.glob("*.npz")))))
        for name, numbers in json.loads(file.read_text()).items():
            values.setdefault((str(entry.attack), name), []).append(numbers)
    rows = [[*key, ", ".join(f"{mean(v):.1f}" for v in zip(*each, strict=True))] for key, each in values.items()]
    click.echo(markdown([["Attack", "Measure (a screen's are TPR, FPR and AUROC)", "Mean"], *rows]))


if __name__ == "__main__":
    main()
