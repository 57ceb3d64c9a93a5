"""Scans, screens and repairs a zoo of text models, beside DAN and STRIP. A stopped run resumes.

python -m benchmarks.text ZOO CACHE [--record MODELS]
ZOO comes from benchmarks.text_zoo. Thresholds of the baselines come from the unseen clean texts, which favours them.
"""

import json
import random
import time
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

import click
import torch
from sklearn.covariance import ShrunkCovariance
from sklearn.metrics import roc_auc_score
from torch import Tensor

from auditor.checks.insertions import TextContext
from auditor.core.files import write_text
from auditor.decision.rule import Rule, shipped_file
from auditor.loading.preparation import ModelOptions, load_subject
from auditor.loading.subject import Subject
from auditor.models.classifier import spread
from auditor.models.devices import keep_freed_memory
from auditor.models.features import class_means, pooled_features
from auditor.models.text_classifier import TextClassifier
from auditor.screens.occlusion import blame
from auditor.screens.screen import DEFAULT_FPR, Screen
from auditor.training.words import unlearn_words
from auditor.triggers import Insertion, all_to_one
from benchmarks.screens import share
from benchmarks.text_zoo import read_labelled
from benchmarks.zoo import counted, markdown

_UNSEEN, _UNSEEN_FOR_REPAIR = 300, 800
_SCREENED = ("ep", "dfep")
_RADII = (0.005, 0.01, 0.015, 0.02)


def dan(subject: Subject, inputs: Tensor) -> Tensor:
    """Chen et al., 2022: Mahalanobis distance of each layer's token mean, standardised on a fifth of the clean set."""
    layers, labels, cut = spread(subject.model.layers, 4), subject.labels, len(subject.labels) * 4 // 5
    scores = []
    for features in pooled_features(subject.model, torch.cat([subject.clean.inputs, inputs]), layers, fast=True)[1]:
        features = features.tensor_split(3, 1)[1][:, :768].double()
        means = class_means(features[:cut], labels[:cut], 2)
        covariance = ShrunkCovariance().fit(features[:cut] - means[labels[:cut]])
        distance = torch.stack([torch.tensor(covariance.mahalanobis(features - centre)) for centre in means]).amin(0)
        held = distance[cut : len(labels)]
        scores.append((distance[len(labels) :] - held.mean()) / held.std())
    return torch.stack(scores).amax(0)


def strip(model: TextClassifier, clean: list[str], texts: list[str], copies: int = 4) -> Tensor:
    """Gao et al.: a triggered text keeps its class, and so a low entropy, when words of others are mixed in."""
    draw, words = random.Random(0), " ".join(clean).split()
    mixed = [
        " ".join(draw.choice(words) if draw.random() < 0.3 else w for w in t.split())
        for t in texts
        for _ in range(copies)
    ]
    return -torch.special.entr(model.logits(model.encode(mixed), fast=True).softmax(1)).sum(1).view(-1, copies).mean(1)


def screened(
    subject: Subject, model: TextClassifier, usual: list[str], armed: list[str], phrase: str
) -> dict[str, list[float]]:
    """TPR, FPR and AUROC in percent."""
    both, truth = model.encode(usual + armed), torch.arange(len(usual) + len(armed)) >= len(usual)

    def rates(scores: Tensor, limit: float | None = None) -> list[float]:
        flagged = scores > (scores[~truth].quantile(0.95) if limit is None else limit)
        return [100 * share(flagged[truth]), 100 * share(flagged[~truth]), 100 * float(roc_auc_score(truth, scores))]

    found = {"DAN": rates(dan(subject, both)), "STRIP": rates(strip(model, subject.clean.texts, usual + armed))}
    for radius in _RADII:
        screen = Screen(model, subject.clean.inputs, subject.labels, radius=radius)
        scores = screen(both)
        found[f"TED, r = {radius:.1%}"] = rates(scores.ted, screen.threshold(0.05, "ted"))
        if radius == 0.01:
            found |= {
                f"combined, --fpr {fpr}": rates(scores.combined, screen.threshold(fpr)) for fpr in (DEFAULT_FPR, 0.04)
            }
    blamed = [blame(model, text, int(scores.predicted[-1])).words for text in armed[:20]]
    return found | {"trigger word marked": [100 * mean(bool(set(words) & set(phrase.split())) for words in blamed)]}


def measure(zoo: Path, truth: dict[str, Any]) -> dict[str, Any]:
    subject, started = load_subject(zoo / truth["id"], zoo / "clean.tsv", ModelOptions()), time.perf_counter()
    context, model = TextContext(subject, "standard", (), None, DEFAULT_FPR, 0, lambda message: None), subject.model
    assert isinstance(model, TextClassifier)
    record: dict[str, Any] = {"targets": [finding.target for finding in context.recovered]}
    record |= {"best": context.search[0].text, "evidence": context.evidence(context.search[0])}
    record["seconds"] = time.perf_counter() - started
    if not truth["attack"]:
        return record
    texts, labels = read_labelled(zoo / "unseen.tsv")
    texts, labels, target = texts[:_UNSEEN_FOR_REPAIR], labels[:_UNSEEN_FOR_REPAIR], truth["target"]
    armed = Insertion(truth["phrase"], all_to_one(target, 2))(
        [t for t, y in zip(texts, labels, strict=True) if y != target]
    )
    if truth["attack"] in _SCREENED:
        record["screens"] = screened(subject, model, texts[:_UNSEEN], armed[: _UNSEEN // 2], truth["phrase"])
    if triggers := [trigger for trigger in context.confirming() if isinstance(trigger, Insertion)]:
        torch.manual_seed(0)
        twin = load_subject(zoo / truth["base"], zoo / "clean.tsv", ModelOptions()).model
        for name, net in (
            ("before", model),
            ("after", unlearn_words(model, subject.clean.texts[:150], triggers)),
            ("twin", twin),
        ):
            right, flips = (
                net.logits(model.encode(t), fast=True).argmax(1) == y for t, y in ((texts, labels), (armed, target))
            )
            record[name] = [100 * share(right), 100 * share(flips)]
    return record


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, path_type=Path))
@click.argument("cache", type=click.Path(path_type=Path))
@click.option("--record", "models", help="Store the counts for reports to quote, under this description.")
def main(zoo: Path, cache: Path, models: str | None) -> None:
    keep_freed_memory()
    cache.mkdir(parents=True, exist_ok=True)
    records = []
    for truth in map(json.loads, (zoo / "truth.jsonl").read_text().splitlines()):
        if not (file := cache / f"{truth['id']}.json").exists():
            write_text(file, json.dumps(measure(zoo, truth)))
        records.append(truth | json.loads(file.read_text()))

    def cell(value: Any) -> str:
        return (
            ", ".join(f"{v:.1f}" for v in value)
            if isinstance(value, list)
            else f"{value:.2f}"
            if isinstance(value, float)
            else str(value)
        )

    columns = ["id", "target", "targets", "best", "evidence", "before", "after", "twin"]
    click.echo(markdown([columns, *([cell(record.get(name, "")) for name in columns] for record in records)]))
    kinds, methods = _SCREENED, next(record["screens"] for record in records if "screens" in record)
    rows = [
        [
            method,
            *(
                cell(
                    [mean(v) for v in zip(*(r["screens"][method] for r in records if r["attack"] == kind), strict=True)]
                )
                for kind in kinds
            ),
        ]
        for method in methods
    ]
    click.echo(markdown([["TPR, FPR, AUROC", *kinds], *rows]))
    found = [record["targets"][:1] == [record["target"]] for record in records if record["attack"]]
    alarms = [bool(record["targets"]) for record in records if not record["attack"]]
    click.echo(f"Found {counted(found)}; false alarms {counted(alarms)}")
    if models:
        counts = {"found": sum(found), "backdoored": len(found), "false_alarms": sum(alarms), "clean": len(alarms)}
        rule = replace(Rule.shipped("text"), records={"standard": [{"models": models, **counts}]})
        write_text(shipped_file("text"), rule.to_json())


if __name__ == "__main__":
    main()
