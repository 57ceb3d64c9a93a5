"""A trigger's three rates, by class and by strength; and the page of `bdaudit replay`."""

from collections.abc import Sequence
from dataclasses import dataclass

from auditor.core.pages import ReplayResult
from auditor.core.rates import Replay
from auditor.report.views import plotting
from auditor.report.views.blocks import Chart, Names, Table
from auditor.report.views.examples import ShownExample, shown_examples
from auditor.report.views.words import Words, share

_WORKS = 0.5  # as in a scan
_ORIGINS = {"recovered": "recovered trigger", "trigger_file": "supplied trigger", "triggered_set": "supplied samples"}
_IF_IT_WORKS = (
    "Hold the model back. A trigger that works this often is a backdoor, unless it simply looks like its target.",
    "To tell which, give the same trigger to bdaudit scan. It tests that, and gives a verdict.",
    "If you must use the model, bdaudit repair can unlearn the trigger, and bdaudit screen can flag inputs with it.",
)
_IF_IT_FAILS = (
    "This does not clear the model: it shows only that this one trigger mostly fails.",
    "Check that the trigger's size, place and target are the ones that you meant.",
    "Run bdaudit scan, which searches for triggers that you do not know of.",
)


@dataclass(frozen=True)
class ShownReplay:
    heading: str
    rates: Table
    skipped: Names | None
    by_class: Table | None
    strengths: Chart | None


@dataclass(frozen=True)
class ReplayPage:
    headline: str
    target: str | None
    steps: Sequence[str]
    examples: Sequence[ShownExample]
    replay: ShownReplay


def replay_page(result: ReplayResult) -> ReplayPage:
    words, replay, asr = Words(result.inputs), result.replay, result.replay.counts.asr
    return ReplayPage(
        headline=f"The trigger works on {asr.hits:,} of {asr.total:,} {words.noun}s",
        target=None if replay.target is None else words.named(replay.target),
        steps=_IF_IT_WORKS if (asr.value or 0) >= _WORKS else _IF_IT_FAILS,
        examples=shown_examples(result.examples, words),
        replay=shown_replay(replay, words),
    )


def shown_replay(replay: Replay, words: Words) -> ShownReplay:
    meanings = (
        f"C-Acc: clean {words.noun}s that get {words.task.unchanged}",
        f"ASR: triggered {words.noun}s that get {words.task.obeying}",
        f"R-Acc: triggered {words.noun}s that keep {words.task.unchanged}",
    )
    rates = [
        (meaning, share(rate), "{:.1%} to {:.1%}".format(*rate.interval))
        for meaning, rate in zip(meanings, replay.counts, strict=True)
        if rate.total
    ]
    classes = [(words.answer(label), *map(share, own)) for label, own in replay.by_class.items()]
    target = "" if replay.target is None else f", for {words.named(replay.target)}"
    return ShownReplay(
        heading=f"Replay of the {_ORIGINS[replay.trigger_source]}{target}",
        rates=Table("The three rates", ("Measure", "Rate", "95% interval"), rates),
        skipped=Names.of("Triggered inputs that were left out", replay.skipped),
        by_class=Table.shortened("By class", ("True class", "C-Acc", "ASR", "R-Acc"), classes) if classes else None,
        strengths=_strengths(replay) if replay.strengths else None,
    )


def _strengths(replay: Replay) -> Chart:
    rows = [(f"{strength:.0%}", share(rate)) for strength, rate in replay.strengths.items()]
    points = [
        (100 * strength, 100 * (rate.value or 0), f"At {strength:.0%} it works on {share(rate)}")
        for strength, rate in replay.strengths.items()
    ]
    axes = plotting.axis("Strength (%)"), plotting.axis("ASR (%)", range=[-8, 108])
    figure = plotting.figure([plotting.line("How often it works", points, plotting.ALARM)], *axes, 110)
    tried, total = max(rate.total for rate in replay.strengths.values()), replay.counts.asr.total
    note = f"The line was measured on {tried:,} of the {total:,} samples, so it may end off the ASR above."
    table = Table("The ASR at each strength", ("Strength", "ASR"), rows)
    return Chart("strengths", figure, table, note if tried != total else None)
