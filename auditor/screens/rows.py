"""A screen's scores as rows, one an input."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from auditor.core.pages import Row, ShownRow
from auditor.data.modalities.modality import selected
from auditor.data.pictures import data_uri
from auditor.data.reading import Batch
from auditor.data.samples import Sample
from auditor.loading.subject import Subject
from auditor.screens.occlusion import occluded
from auditor.screens.relabelling import SURE, Relabeller
from auditor.screens.screen import Scores, Screen

_THUMBNAIL = 96


class Judge:
    """Turns batches into rows. Only a flagged input pays for the passes that recover its label."""

    def __init__(self, screen: Screen, fpr: float) -> None:
        self.screen, self.threshold, self._relabeller = screen, screen.threshold(fpr), Relabeller(screen)

    def __call__(self, batch: Batch) -> list[Row]:
        scores = self.screen(batch.inputs) if batch.readable else None
        return self.rows(batch, scores, scores.combined > self.threshold) if scores else _in_order(batch, [])

    def rows(self, batch: Batch, scores: Scores, flagged: Tensor) -> list[Row]:
        """`scores` and `flagged` are those of the readable samples."""
        rows = plain_rows([sample.name for sample in batch.readable], scores, flagged)
        if flagged.any() and self.screen.subject.task.classes > 1:
            positions = torch.nonzero(flagged)[:, 0]
            chances, words = self._chances(selected(batch.readable, positions), batch.inputs[flagged], scores[flagged])
            for n, chance, deciding in zip(positions.tolist(), chances, words, strict=True):
                confidence = float(chance.max())
                label = int(chance.argmax()) if confidence >= SURE else None
                rows[n] = replace(rows[n], recovered_label=label, label_confidence=round(confidence, 3), words=deciding)
        return _in_order(batch, rows)

    def _chances(self, samples: list[Sample], inputs: Tensor, scores: Scores) -> tuple[Tensor, list[tuple[str, ...]]]:
        subject = self.screen.subject
        if subject.modality.name != "text":
            return self._relabeller.of_images(inputs, scores), [()] * len(samples)
        found = [occluded(subject, sample.read()) for sample in samples]
        shortened = torch.stack([each.outputs for each in found])
        return self._relabeller.of_texts(shortened, scores), [each.words for each in found]


def plain_rows(names: list[str], scores: Scores, flagged: Tensor) -> list[Row]:
    """A flagged one has no label yet."""
    labels = scores.predicted.tolist()
    orion, ted = ([None if math.isnan(v) else v for v in column.tolist()] for column in (scores.orion, scores.ted))
    kept = (None if out else label for label, out in zip(labels, flagged.tolist(), strict=True))
    columns = names, labels, flagged.tolist(), scores.combined.tolist(), kept, orion, ted
    return [Row(*values) for values in zip(*columns, strict=True)]


def shown_row(subject: Subject, row: Row, sample: Sample) -> ShownRow:
    return _SHOWN[subject.modality.name](subject, ShownRow(**vars(row)), sample)


def _in_order(batch: Batch, readable: list[Row]) -> list[Row]:
    rows, faults = iter(readable), batch.unreadable
    return [Row(s.name, error=faults[s.name]) if s.name in faults else next(rows) for s in batch.samples]


def _with_pieces(subject: Subject, row: ShownRow, sample: Sample) -> ShownRow:
    return replace(
        row,
        pieces=tuple((piece, row.flagged and decides) for piece, decides in occluded(subject, sample.read()).pieces),
    )


def _with_picture(subject: Subject, row: ShownRow, sample: Sample) -> ShownRow:
    return replace(row, picture=data_uri(subject.modality.stored(sample.read()) / 255, _THUMBNAIL))


_SHOWN: dict[str, Callable[[Subject, ShownRow, Sample], ShownRow]] = {"image": _with_picture, "text": _with_pieces}
