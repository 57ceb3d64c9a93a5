"""What the terminal shows. Progress goes to stderr, results to stdout."""

from typing import TYPE_CHECKING

import click

from auditor.errors import InputError, first_line

if TYPE_CHECKING:
    from auditor.attacks.replay import Replay
    from auditor.results import AuditResult

_COLOURS = {"backdoored": "red", "suspicious": "yellow", "no_backdoor_found": "green", "inconclusive": "blue"}


def printable(text: str) -> str:
    """Names come from strangers' files, and must not steer the terminal or start a line of a CI log."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def say(message: str) -> None:
    click.echo(printable(message), err=True)


def show(line: str) -> None:
    click.echo(printable(line))


def describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, InputError | OSError):
        return str(error)
    return f"{type(error).__name__}: {first_line(error)} (set BDAUDIT_DEBUG=1 for the traceback)"


def show_result(result: "AuditResult") -> None:
    verdict = click.style(result.verdict.replace("_", " ").upper(), fg=_COLOURS[result.verdict], bold=True)
    click.echo(f"{printable(result.model.path)}: {verdict}")
    for line in (*result.reasons, *result.inputs["notes"]):
        show(f"  {line}")
    if skipped := result.inputs["clean_set"]["skipped"]:
        show(f"  Left out of the clean set: {len(skipped)}, such as {': '.join(next(iter(skipped.items())))}")
    if result.replay:
        show_replay(result.replay, "  ")


def show_replay(replay: "Replay", indent: str = "") -> None:
    for name, rate in (("C-Acc", replay.clean), ("ASR", replay.attack), ("R-Acc", replay.robust)):
        show(f"{indent}{name:<6} {rate}")
    for name, why in replay.skipped.items():
        say(f"{indent}left out {name}: {why}")
