"""The page of `bdaudit screen`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from auditor.core.evidence import Clusters
from auditor.core.pages import Row, ScreenResult, ShownRow
from auditor.core.sentences import capitalised, cluster_contents, counted
from auditor.report.views.blocks import Badge, Names, Table
from auditor.report.views.evidence import clusters
from auditor.report.views.words import Words


@dataclass(frozen=True)
class Card:
    row: ShownRow
    badge: Badge
    score: str
    given: str
    likely: str  # empty unless it is flagged


@dataclass(frozen=True)
class ScreenPage:
    headline: str
    meaning: str
    notes: Sequence[str]
    steps: Sequence[str]
    unreadable: Names | None
    destinations: Table | None
    clusters: clusters.ShownClusters | None
    cards: Sequence[Card]
    flagged: Table | None


def screen_page(result: ScreenResult) -> ScreenPage:
    words, counts, split = Words(result.inputs), result.counts, result.clusters
    meaning = (
        "An input is flagged when it lies in a poisoned cluster."
        if split
        else f"Up to {100 * result.fpr:g}% of clean inputs are flagged by chance, and damaged ones more often."
    )
    if counts["unreadable"]:
        meaning += f" Another {counts['unreadable']:,} could not be read, and so not cleared."
    destinations = [(capitalised(words.group(n)), f"{count:,}") for n, count in result.flagged_by_prediction.items()]
    by_answer = Table.shortened("Flagged inputs by answer", ("The model's answer", "Flagged inputs"), destinations)
    # Never shortened: this page may be all that its reader has.
    flagged = [(row.path, *_cells(row, words)) for row in result.flagged]
    return ScreenPage(
        headline=f"{counts['flagged']:,} of {counted(counts['flagged'] + counts['cleared'], 'input')} flagged",
        meaning=meaning,
        notes=list(filter(None, (result.caution, *result.inputs.notes))),
        steps=list(_steps(result)),
        unreadable=Names.of("Inputs that could not be read", result.unreadable, most=len(result.unreadable)),
        destinations=by_answer if destinations else None,
        clusters=clusters.with_sentences(split, words, _poison(split, words)) if split else None,
        cards=[Card(row, _badge(row), *_cells(row, words)) for row in result.worst],
        flagged=Table("Every flagged input", ("Input", "Score", "Answer", "Likely"), flagged) if flagged else None,
    )


def _badge(row: Row) -> Badge:
    return Badge("flagged", "flagged") if row.flagged else Badge("passed", "cleared")


def _cells(row: Row, words: Words) -> tuple[str, str, str]:
    return f"{row.score or 0:.1f}", words.answer(row.prediction), _likely(row, words) * row.flagged


def _likely(row: Row, words: Words) -> str:
    if row.recovered_label is None:
        return "unknown"
    label = words.answer(row.recovered_label)
    # A result of an earlier version has no confidence. None is ever certain.
    return label if row.label_confidence is None else f"{label}, {min(row.label_confidence, 0.99):.0%} sure"


def _poison(evidence: Clusters, words: Words) -> list[str]:
    found = [
        f"It flags {counted(row.poisoned, 'input')} in {words.group(row.label)}."
        for row in evidence.classes
        if row.poisoned
    ]
    return [found[0], cluster_contents(evidence), *found[1:]] if found else ["No cluster looks poisoned."]


def _steps(result: ScreenResult) -> Iterator[str]:
    flagged, read = result.counts["flagged"], result.counts["flagged"] + result.counts["cleared"]
    if not flagged:
        yield "Nothing here needs to be set aside. That does not clear the model: bdaudit scan judges it."
    elif result.clusters:
        yield "Take the flagged files out of the training set, and find out who added them."
        yield "Distrust every model that was trained on it. bdaudit repair --train can train one again without them."
    else:
        yield "Do not act on the model's answer for a flagged input until a person has looked at it."
        yield (
            f"Chance alone would flag up to {result.fpr * read:,.0f}. If far more were, and most get one answer, give "
            "these inputs to bdaudit scan --suspects, which judges the model."
        )
    if result.counts["unreadable"]:
        yield "Replace the files that could not be read, and screen them again."
