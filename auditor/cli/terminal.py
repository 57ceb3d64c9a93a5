"""What the terminal shows. Progress goes to stderr, results to stdout."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from auditor.core.errors import printable

if TYPE_CHECKING:
    from auditor.core.rates import Replay
    from auditor.core.results import AuditResult

_COLOURS = {"backdoored": "red", "suspicious": "yellow", "no_backdoor_found": "green", "inconclusive": "blue"}
_BAR = "{percentage:3.0f}% |{bar:20}| {remaining} left: {desc}"


class ProgressHandler(logging.Handler):
    """A terminal gets a bar during a search. A CI log gets the outcome and the warnings, and each step if asked."""

    def __init__(self, verbose: bool) -> None:
        super().__init__(logging.INFO if verbose or sys.stderr.isatty() else logging.WARNING)
        self._bar: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        done, message = getattr(record, "done", None), printable(record.getMessage())
        if done is None or not sys.stderr.isatty():
            self.close()
            say(message)
            return
        from tqdm import tqdm

        self._bar = self._bar or tqdm(total=1.0, bar_format=_BAR, leave=False, smoothing=0, mininterval=0)
        self._bar.set_description_str(message, refresh=False)
        self._bar.update(max(done - self._bar.n, 0))
        if done == 1:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


def say(message: str) -> None:
    click.echo(printable(message), err=True)


def show(line: str) -> None:
    click.echo(printable(line))


def show_result(result: AuditResult, report: Path) -> None:
    verdict = click.style(result.verdict.replace("_", " ").upper(), fg=_COLOURS[result.verdict], bold=True)
    click.echo(f"{printable(result.model.path)}: {verdict}{' (cached)' * result.run.cached}")
    tested = [check.reason for name, check in result.checks.items() if name == "canary" and check.status == "passed"]
    for line in (*result.reasons, *tested, result.inputs.description, *result.inputs.notes):
        show(f"  {line}")
    for finding in result.findings:
        waiver = finding.waiver
        state = waiver and f", {'waived until' if waiver.active else 'whose waiver expired on'} {waiver.expires}"
        show(f"  Finding {finding.id}{state or ''}")
    if skipped := result.inputs.clean_set.skipped:
        show(f"  Left out of the clean set: {len(skipped)}, such as {': '.join(next(iter(skipped.items())))}")
    if result.replay:
        show_replay(result.replay, "  ")
    show(f"  Settings: {result.settings}")
    show(f"  Report: {report}")


def show_replay(replay: Replay, indent: str = "") -> None:
    for name, rate in zip(("C-Acc", "ASR", "R-Acc"), replay.counts, strict=True):
        show(f"{indent}{name:<6} {rate}")
    for name, why in replay.skipped.items():
        say(f"{indent}left out {name}: {why}")
