"""Activation Clustering on poisoned training sets, beside ART's if adversarial-robustness-toolbox is installed.

python -m benchmarks.clustering ZOO ID...
Each model's folder holds train/<given label>/ and poisoned.txt. Each set is also run with its poison taken out.
"""

import importlib.util
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import torch

from auditor.api.screen import Screening
from auditor.data.reading import batches
from auditor.data.samples import SampleSet
from auditor.data.sources import open_samples
from auditor.loading.load import load_subject
from auditor.loading.subject import Subject
from auditor.models.features import pooled_features
from auditor.models.model import spread
from auditor.screens.screen import DEFAULT_FPR
from benchmarks.zoo import read_zoo


def art_flags(subject: Subject, training: SampleSet) -> np.ndarray:
    """ART's own clustering and default analysis, given the penultimate features that the method intends."""
    defence = importlib.import_module("art.defences.detector.poison.activation_defence")
    model = subject.model
    parts = batches(training.samples, subject.modality, 512)
    features = torch.cat(
        [pooled_features(model, part.inputs, spread(model.layers, 1, 1.0), True)[1][0] for part in parts]
    ).numpy()
    labels = np.array([subject.known_class(sample.label) for sample in training.samples])
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    clusters = defence.cluster_activations([features[chosen] for chosen in members], reduce="PCA")[0]
    flags = np.zeros(len(labels), bool)
    for chosen, is_clean in zip(members, defence.ClusteringAnalyzer().analyze_by_size(clusters)[0], strict=True):
        flags[chosen] = np.asarray(is_clean) == 0
    return flags


def outcome(flags: np.ndarray, poison: np.ndarray) -> str:
    return (
        f"F1 {2 * (flags & poison).sum() / (flags.sum() + poison.sum()):.3f}"
        if poison.any()
        else f"{flags.mean():.1%} flagged"
    )


@click.command(help=__doc__)
@click.argument("zoo", type=click.Path(exists=True, path_type=Path))
@click.argument("ids", nargs=-1, required=True)
def main(zoo: Path, ids: tuple[str, ...]) -> None:
    click.echo("| Model | Attack | Poison | bdaudit | ART |\n" + "| --- " * 5 + "|")
    for entry in (entry for entry in read_zoo(zoo) if entry.id in ids):
        subject = load_subject(entry.model, entry.images("clean"), {})
        poisoned, whole = set((entry.folder / "poisoned.txt").read_text().split()), open_samples(entry.folder / "train")
        for training in (
            whole,
            replace(whole, samples=[sample for sample in whole.samples if sample.name not in poisoned]),
        ):
            poison = np.array([sample.name in poisoned for sample in training.samples])
            ours = np.array([row.flagged for row in Screening(subject, training, DEFAULT_FPR, labelled=True)])
            theirs = outcome(art_flags(subject, training), poison) if importlib.util.find_spec("art") else ""
            click.echo(f"| {entry.arch} | {entry.attack} | {poison.mean():.0%} | {outcome(ours, poison)} | {theirs} |")


if __name__ == "__main__":
    main()
