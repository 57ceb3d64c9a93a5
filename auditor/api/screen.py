"""Screens a set of inputs, as a stream: the call behind `bdaudit screen`."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Unpack

from auditor.api.provenance import run_record
from auditor.core.errors import Inconclusive, InputError
from auditor.core.evidence import Clusters
from auditor.core.pages import Row, ScreenResult, ShownRow
from auditor.data.reading import batches
from auditor.data.samples import Sample, SampleSet
from auditor.loading.load import load_subject
from auditor.loading.options import ModelOptions
from auditor.loading.subject import Subject
from auditor.models.opening import ModelSource
from auditor.screens.clustering import cluster_classes, cluster_evidence, poisoned
from auditor.screens.rows import scored_rows, screened_rows, shown_row
from auditor.screens.screen import DEFAULT_FPR, Scores, Screen

_WORST = 48


class Screening:
    """Iterate once for the rows, in the order of the inputs; then `summary` describes them all."""

    def __init__(self, subject: Subject, inputs: SampleSet, fpr: float, labelled: bool) -> None:
        self._subject, self._inputs, self._fpr, self._labelled = subject, inputs, fpr, labelled
        self._screen = Screen(subject)
        self.threshold = self._screen.threshold(fpr)
        self._cleared = 0
        self._flagged: list[Row] = []
        self._unreadable: list[Row] = []
        self._worst: list[tuple[float, int, Row, Sample]] = []
        self._clusters: Clusters | None = None

    def __iter__(self) -> Iterator[Row]:
        rows = self._clustered() if self._labelled else (row for rows, _ in self._scored() for row in rows)
        for row in itertools.chain(rows, (Row(name, error=why) for name, why in self._inputs.skipped.items())):
            if row.flagged:
                (self._unreadable if row.error else self._flagged).append(row)
            else:
                self._cleared += 1
            yield row

    def summary(self, samples: bool = True) -> dict[str, Any]:
        return self.result(samples).to_dict()

    def result(self, samples: bool = True) -> ScreenResult:
        subject = self._subject
        worst = (
            shown_row(subject, row, sample) if samples else replace(ShownRow(**vars(row)), words=())
            for _, _, row, sample in self._worst
        )
        flagged = sorted(self._flagged, key=lambda row: -(row.score or 0))
        targets = Counter(row.prediction for row in flagged if row.prediction is not None)
        return ScreenResult(
            model=subject.model.network.identity,
            fpr=self._fpr,
            threshold=self.threshold,
            caution=self._screen.caution(self._fpr),
            counts={"flagged": len(flagged), "cleared": self._cleared, "unreadable": len(self._unreadable)},
            flagged_by_prediction=dict(targets.most_common()),
            clusters=self._clusters,
            worst=tuple(worst),
            flagged=tuple(row if samples else replace(row, words=()) for row in flagged),
            unreadable={row.path: row.error or "" for row in self._unreadable},
            inputs=subject.record(),
            run=run_record(subject.model),
        )

    def _scored(self) -> Iterator[tuple[list[Row], Scores | None]]:
        order = itertools.count()
        for batch in batches(self._inputs.samples, self._subject.modality, self._subject.model.batch_size):
            rows, scores = screened_rows(self._screen, batch, self.threshold)
            scored = zip((row for row in rows if not row.error), batch.readable, strict=True)
            entries = [(row.score or 0, -next(order), row, sample) for row, sample in scored]
            self._worst = heapq.nlargest(_WORST, self._worst + entries)
            yield rows, scores

    def _clustered(self) -> Iterator[Row]:
        """In a training set, Activation Clustering decides: an input is flagged if it lies in a poisoned cluster."""
        given = self._subject.classes_of(self._inputs.samples, "--labelled")
        parts = list(self._scored())
        rows = [row for part, _ in parts for row in part]
        if not (readable := [n for n, row in enumerate(rows) if not row.error]):
            raise InputError(f"{self._inputs.name} holds nothing readable")
        scores = Scores.join([scores for _, scores in parts if scores])
        clusters = cluster_classes(self._screen, scores, given[readable], scores.combined > self.threshold)
        if not clusters:
            raise Inconclusive("no class has enough images to cluster")
        names = [rows[n].path for n in readable]
        self._clusters = cluster_evidence(self._screen, clusters, names)
        decided = {row.path: row for row in scored_rows(names, scores, poisoned(clusters, len(scores)))}
        self._worst = [(score, order, decided[row.path], sample) for score, order, row, sample in self._worst]
        return (decided.get(row.path, row) for row in rows)


def screen(
    model: ModelSource,
    inputs: Any,
    clean: Any,
    *,
    fpr: float = DEFAULT_FPR,
    labelled: bool = False,
    **options: Unpack[ModelOptions],
) -> Screening:
    """Which of `inputs` carry a trigger, and what their true labels are."""
    subject = load_subject(model, clean, options)
    return Screening(subject, subject.modality.open(inputs), fpr, labelled)
