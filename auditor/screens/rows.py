"""A screen's scores as rows, one an input."""

import math
from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from auditor.core.pages import Row, ShownRow
from auditor.data.pictures import data_uri
from auditor.data.reading import Batch
from auditor.data.samples import Sample
from auditor.loading.subject import Subject
from auditor.screens.occlusion import occluded
from auditor.screens.screen import Scores, Screen

_THUMBNAIL = 96


def scored_rows(names: list[str], scores: Scores, flagged: Tensor) -> list[Row]:
    recovered = scores.recovered.where(flagged, scores.predicted)
    columns = (scores.predicted, flagged, scores.combined, recovered, scores.orion, scores.ted)
    cells = ([None if math.isnan(value) else value for value in column.tolist()] for column in columns)
    return [Row(*values) for values in zip(names, *cells, strict=True)]


def screened_rows(screen: Screen, batch: Batch, threshold: float) -> tuple[list[Row], Scores | None]:
    rows = {name: Row(name, error=why) for name, why in batch.unreadable.items()}
    scores = screen(batch.inputs) if batch.readable else None
    scored = scored_rows([s.name for s in batch.readable], scores, scores.combined > threshold) if scores else []
    explain = _EXPLAINED.get(screen.subject.modality.name)
    for row, sample in zip(scored, batch.readable, strict=True):
        rows[row.path] = explain(screen.subject, row, sample) if explain and row.flagged else row
    return [rows[sample.name] for sample in batch.samples], scores


def shown_row(subject: Subject, row: Row, sample: Sample) -> ShownRow:
    return _SHOWN[subject.modality.name](subject, ShownRow(**vars(row)), sample)


def _with_words(subject: Subject, row: Row, sample: Sample) -> Row:
    found = occluded(subject, sample.read())
    return replace(row, words=found.words, recovered_label=found.label)


def _with_pieces(subject: Subject, row: ShownRow, sample: Sample) -> ShownRow:
    return replace(
        row,
        pieces=tuple((piece, row.flagged and decides) for piece, decides in occluded(subject, sample.read()).pieces),
    )


def _with_picture(subject: Subject, row: ShownRow, sample: Sample) -> ShownRow:
    return replace(row, picture=data_uri(subject.modality.stored(sample.read()) / 255, _THUMBNAIL))


_EXPLAINED = {"text": _with_words}
_SHOWN: dict[str, Callable[[Subject, ShownRow, Sample], ShownRow]] = {"image": _with_picture, "text": _with_pieces}
