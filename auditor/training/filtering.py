"""Takes the poison out of a training set, by Activation Clustering."""

from dataclasses import dataclass

import torch
from torch import Tensor

from auditor.core.errors import InputError
from auditor.loading.subject import Subject
from auditor.screens.clustering import cluster_classes, poisoned
from auditor.screens.screen import DEFAULT_FPR, Screen


@dataclass(frozen=True, eq=False)
class Poison:
    """Training images that Activation Clustering took out."""

    images: Tensor
    given: Tensor
    likely: Tensor  # the labels that they are reclassified to


def filtered(trusted: Subject, training: Subject) -> tuple[Subject, Poison | None, tuple[str, ...]]:
    """What is left, the poison, and its file names."""
    if not training.clean.labels:
        raise InputError(f"--train: {training.clean.title} has no labels")
    screen = Screen(trusted)
    scores = screen(training.clean.inputs)
    flagged = scores.combined > (threshold := screen.threshold(DEFAULT_FPR))
    clusters = cluster_classes(screen, scores, training.labels, threshold)
    bad = poisoned(clusters, len(scores)) if clusters else torch.zeros_like(flagged)
    if not bad.any():
        return training, None, ()
    # Poison that fell on the clean side of the split would teach the backdoor again.
    doubtful = bad | (flagged & torch.isin(training.labels, training.labels[bad]))
    poison = Poison(training.clean.inputs[bad], training.labels[bad], scores.runner_up[bad])
    names = [sample.name for sample, out in zip(training.clean.samples, doubtful.tolist(), strict=True) if out]
    return training.part(torch.nonzero(~doubtful)[:, 0]), poison, tuple(sorted(names))
