"""Screens a set of inputs, as a stream: the call behind `bdaudit screen`."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Unpack

import torch

from auditor.api.provenance import run_record
from auditor.api.settings import Triggers, open_repaired, open_triggers
from auditor.core.errors import Inconclusive, InputError
from auditor.core.evidence import Clusters
from auditor.core.pages import Row, ScreenResult, ShownRow
from auditor.data.modalities.modality import selected
from auditor.data.reading import Batch, batches
from auditor.data.samples import Sample, SampleSet
from auditor.loading.load import load_subject
from auditor.loading.options import ModelOptions
from auditor.loading.subject import Subject
from auditor.models.network import Network
from auditor.models.opening import ModelSource
from auditor.screens.clustering import cluster_classes, cluster_evidence, poisoned
from auditor.screens.rows import Judge, plain_rows, shown_row
from auditor.screens.screen import DEFAULT_FPR, Scores
from auditor.stages.screen_fitting import announced_caution, fit_screen
from auditor.triggers import BaseTrigger

_WORST = 48


class Screening:
    """Iterate once for the rows, in the order of the inputs; then `summary` describes them all."""

    def __init__(
        self,
        subject: Subject,
        inputs: SampleSet,
        fpr: float,
        labelled: bool,
        triggers: Sequence[BaseTrigger] = (),
        repaired: Network | None = None,
    ) -> None:
        self._subject, self._inputs, self._fpr, self._labelled = subject, inputs, fpr, labelled
        self.caution = announced_caution(subject, fpr)
        self._judge = Judge(fit_screen(subject, triggers, repaired), fpr)
        self.threshold = self._judge.threshold
        self._cleared = 0
        self._flagged: list[Row] = []
        self._unreadable: list[Row] = []
        self._worst: list[tuple[float, int, Row, Sample]] = []
        self._clusters: Clusters | None = None

    def __iter__(self) -> Iterator[Row]:
        rows = self._ranked(self._clustered() if self._labelled else self._streamed())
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
            for _, _, row, sample in sorted(self._worst, reverse=True)
        )
        flagged = sorted(self._flagged, key=lambda row: -(row.score or 0))
        targets = Counter(row.prediction for row in flagged if row.prediction is not None)
        return ScreenResult(
            model=subject.model.network.identity,
            fpr=self._fpr,
            threshold=self.threshold,
            caution=self.caution,
            counts={"flagged": len(flagged), "cleared": self._cleared, "unreadable": len(self._unreadable)},
            flagged_by_prediction=dict(targets.most_common()),
            clusters=self._clusters,
            worst=tuple(worst),
            flagged=tuple(row if samples else replace(row, words=()) for row in flagged),
            unreadable={row.path: row.error or "" for row in self._unreadable},
            inputs=subject.record(),
            run=run_record(subject.model),
        )

    def _batches(self, samples: list[Sample]) -> Iterator[Batch]:
        return batches(samples, self._subject.modality, self._subject.model.batch_size)

    def _ranked(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Keeps the worst as they go by."""
        for order, (row, sample) in enumerate(zip(rows, self._inputs.samples, strict=True)):
            if not row.error:
                keep = heapq.heappush if len(self._worst) < _WORST else heapq.heappushpop
                keep(self._worst, (row.score or 0, -order, row, sample))
            yield row

    def _streamed(self) -> Iterator[Row]:
        return (row for batch in self._batches(self._inputs.samples) for row in self._judge(batch))

    def _clustered(self) -> Iterator[Row]:
        """In a training set, Activation Clustering decides: an input is flagged if it lies in a poisoned cluster."""
        screen, samples, parts, faults = self._judge.screen, self._inputs.samples, [], dict[str, str]()
        self._subject.classes_of(samples, "--labelled")  # a bad label is refused before the work
        for batch in self._batches(samples):
            faults |= batch.unreadable
            parts += [screen(batch.inputs)] if batch.readable else []
        if not (readable := [sample for sample in samples if sample.name not in faults]):
            raise InputError(f"{self._inputs.name} holds nothing readable")
        scores, given = Scores.join(parts), self._subject.classes_of(readable, "--labelled")
        if not (clusters := cluster_classes(screen, scores, given, self.threshold)):
            raise Inconclusive("no class has enough images to cluster")
        names, flagged = [sample.name for sample in readable], poisoned(clusters, len(scores))
        self._clusters = cluster_evidence(screen, clusters, names)
        rows = {row.path: row for row in plain_rows(names, scores, flagged)}
        positions = torch.nonzero(flagged)[:, 0]
        for part in positions.split(self._subject.model.batch_size) if len(positions) else ():
            (batch,) = batches(selected(readable, part), self._subject.modality, len(part))
            rows |= {row.path: row for row in self._judge.rows(batch, scores[part], flagged[part])}
        return (rows.get(sample.name) or Row(sample.name, error=faults[sample.name]) for sample in samples)


def screen(
    model: ModelSource,
    inputs: Any,
    clean: Any,
    *,
    fpr: float = DEFAULT_FPR,
    labelled: bool = False,
    trigger: Triggers = (),
    repaired: ModelSource | None = None,
    **options: Unpack[ModelOptions],
) -> Screening:
    """Which of `inputs` carry a trigger, and what their true labels are."""
    triggers, copy = open_triggers(trigger), open_repaired(repaired, options)
    subject = load_subject(model, clean, options)
    return Screening(subject, subject.modality.open(inputs), fpr, labelled, triggers, copy)
