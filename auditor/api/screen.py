"""Screens a set of inputs, as a stream: the Python API behind `bdaudit screen`."""

import heapq
import itertools
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from auditor.api.provenance import run_record
from auditor.checks.screens import cluster_evidence
from auditor.core.errors import Inconclusive, InputError
from auditor.core.formats import RESULT_SCHEMA
from auditor.core.results import plain
from auditor.data.reading import Batch, batches
from auditor.data.samples import Sample, SampleSet
from auditor.evaluation.pictures import data_uri
from auditor.loading.preparation import ModelOptions, load_subject
from auditor.loading.subject import Subject
from auditor.models.opening import ModelSource
from auditor.models.text_classifier import TextClassifier
from auditor.screens.clustering import cluster_classes, poisoned
from auditor.screens.occlusion import blame
from auditor.screens.screen import DEFAULT_FPR, Scores, Screen

_WORST = 48
_SHOWN = 600  # characters of a text


@dataclass(frozen=True)
class Row:
    """One input. An unreadable one is flagged, since it was not cleared, and has an `error` in place of its scores."""

    path: str
    prediction: int | None
    flagged: bool
    score: float | None
    recovered_label: int | None
    orion: float | None
    ted: float | None
    error: str | None = None
    words: tuple[str, ...] = ()  # of a flagged text: those that decide its class


def _rows(names: list[str], scores: Scores, flagged: Tensor) -> list[Row]:
    columns = (
        scores.predicted,
        flagged,
        scores.combined,
        scores.recovered.where(flagged, scores.predicted),
        scores.orion,
        scores.ted,
    )
    return [Row(*plain(values)) for values in zip(names, *(column.tolist() for column in columns), strict=True)]


def screened_rows(screen: Screen, batch: Batch, threshold: float) -> tuple[list[Row], Scores | None]:
    rows = {name: _unreadable(name, why) for name, why in batch.unreadable.items()}
    scores = screen(batch.inputs) if batch.readable else None
    if scores:
        rows |= {
            row.path: row
            for row in _rows([sample.name for sample in batch.readable], scores, scores.combined > threshold)
        }
    for sample in batch.readable:
        row = rows[sample.name]
        if row.flagged and row.prediction is not None and isinstance(screen.model, TextClassifier):
            found = blame(screen.model, sample.read(), row.prediction)
            rows[sample.name] = replace(row, words=found.words, recovered_label=found.label)
    return [rows[sample.name] for sample in batch.samples], scores


def _unreadable(name: str, why: str) -> Row:
    return Row(name, None, True, None, None, None, None, why)


def fitted_screen(subject: Subject) -> Screen:
    if subject.unfit or not subject.model.layers:
        raise Inconclusive(subject.unfit or "the model has no hidden layer to watch")
    return Screen(subject.model, subject.clean.inputs, subject.labels)


class Screening:
    """Iterate once for the rows, in the order of the inputs; then `summary` describes them all."""

    def __init__(self, subject: Subject, inputs: SampleSet, fpr: float, labelled: bool, seed: int) -> None:
        self._subject, self._inputs, self._fpr, self._labelled, self._seed = subject, inputs, fpr, labelled, seed
        self._started = time.monotonic()
        self._screen = fitted_screen(subject)
        self.threshold = self._screen.threshold(fpr)
        self._counts: Counter[str] = Counter()
        self._targets: Counter[int | None] = Counter()
        self._worst: list[tuple[float, int, Row, Sample]] = []
        self._clusters: dict[str, Any] | None = None

    def __iter__(self) -> Iterator[Row]:
        missing = (_unreadable(name, why) for name, why in self._inputs.skipped.items())
        for row in itertools.chain(
            self._clustered() if self._labelled else (row for rows, _ in self._scored() for row in rows), missing
        ):
            self._counts["unreadable" if row.error else "flagged" if row.flagged else "cleared"] += 1
            self._targets[row.prediction] += row.flagged and not row.error
            yield row

    def summary(self, samples: bool = True) -> dict[str, Any]:
        worst = [asdict(row) | self._view(row, sample, samples) for _, _, row, sample in self._worst]
        return plain({
            "schema": RESULT_SCHEMA,
            "model": self._subject.model.network.identity.to_dict(),
            "fpr": self._fpr,
            "threshold": self.threshold,
            "caution": self._screen.caution(self._fpr),
            "counts": {name: self._counts[name] for name in ("flagged", "cleared", "unreadable")},
            "flagged_by_prediction": {label: count for label, count in self._targets.most_common() if count},
            "clusters": self._clusters,
            "worst": worst,
            "inputs": self._subject.summary(),
            "run": run_record(self._subject.model.device, self._seed, self._started),
        })  # fmt: skip

    def _view(self, row: Row, sample: Sample, shown: bool) -> dict[str, Any]:
        model = self._subject.model
        if not shown:
            return {"picture": None, "pieces": [], "words": []}
        if not isinstance(model, TextClassifier):
            return {"picture": data_uri(model.preprocessing.to_pixels(sample.read()) / 255, 96)}
        if row.flagged and row.prediction is not None:
            return {"pieces": blame(model, sample.read(), row.prediction).pieces}
        return {"pieces": [(sample.read()[:_SHOWN], False)]}

    def _scored(self) -> Iterator[tuple[list[Row], Scores | None]]:
        model, order = self._subject.model, itertools.count()
        for batch in batches(self._inputs.samples, model.encoding, model.batch_size):
            rows, scores = screened_rows(self._screen, batch, self.threshold)
            scored = zip((row for row in rows if not row.error), batch.readable, strict=True)
            entries = [(row.score or 0, -next(order), row, sample) for row, sample in scored]
            self._worst = heapq.nlargest(_WORST, self._worst + entries)
            yield rows, scores

    def _clustered(self) -> Iterator[Row]:
        """In a training set, Activation Clustering decides: an input is flagged if it lies in a poisoned cluster."""
        given = {sample.name: self._subject.known_class(sample.label) for sample in self._inputs.samples}
        if unknown := [sample for sample in self._inputs.samples if given[sample.name] is None]:
            raise InputError(
                f"--labelled: {unknown[0].name} has "
                + (f"the unknown label {unknown[0].label!r}" if unknown[0].label else "no label")
            )
        parts = list(self._scored())
        rows = [row for part, _ in parts for row in part]
        readable = [row.path for row in rows if not row.error]
        if not readable:
            raise InputError(f"{self._inputs.name} holds nothing readable")
        scores, labels = (
            Scores.join([scores for _, scores in parts if scores]),
            torch.tensor([given[name] for name in readable]),
        )
        clusters = cluster_classes(
            self._screen.clean, self._subject.labels, scores, labels, scores.combined > self.threshold
        )
        if not clusters:
            raise Inconclusive("no class has enough images to cluster")
        self._clusters = cluster_evidence(clusters)
        decided = {row.path: row for row in _rows(readable, scores, poisoned(clusters, len(scores)))}
        self._worst = [(score, order, decided[row.path], sample) for score, order, row, sample in self._worst]
        return (decided.get(row.path, row) for row in rows)


def screen(
    model: ModelSource, inputs: Any, clean: Any, *, fpr: float = DEFAULT_FPR, labelled: bool = False, **options: Any
) -> Screening:
    """Which of `inputs` carry a trigger, and what their true labels are. `options` are the fields of ModelOptions."""
    settings = ModelOptions(**options)
    subject = load_subject(model, clean, settings)
    return Screening(subject, subject.open(inputs), fpr, labelled, settings.seed)
