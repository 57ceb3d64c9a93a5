"""What the terminal shows. Progress goes to stderr, results to stdout."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from auditor.core.errors import printable
from auditor.core.rates import Rate

VERBOSE = "bdaudit.verbose"  # its key in click's context
_COLOURS = {"backdoored": "red", "suspicious": "yellow", "no_backdoor_found": "green", "inconclusive": "blue"}


def say(message: str) -> None:
    click.echo(printable(message), err=True)


def progress(message: str) -> None:
    """A CI log gets the outcome, and not each step."""
    if sys.stderr.isatty() or click.get_current_context().meta.get(VERBOSE):
        say(message)


def show(line: str) -> None:
    click.echo(printable(line))


def show_result(result: Mapping[str, Any], report: Path) -> None:
    verdict = click.style(result["verdict"].replace("_", " ").upper(), fg=_COLOURS[result["verdict"]], bold=True)
    click.echo(f"{printable(result['model']['path'])}: {verdict}{' (cached)' * result['run'].get('cached', False)}")
    canary = result["checks"].get("canary")
    tested = [canary["reason"]] if canary and canary["status"] == "passed" else []
    for line in (*result["reasons"], *tested, result["inputs"]["description"], *result["inputs"]["notes"]):
        show(f"  {line}")
    for finding in result["findings"]:
        waiver = finding["waiver"]
        state = waiver and f", {'waived until' if waiver['active'] else 'whose waiver expired on'} {waiver['expires']}"
        show(f"  Finding {finding['id']}{state or ''}")
    if skipped := result["inputs"]["clean_set"]["skipped"]:
        show(f"  Left out of the clean set: {len(skipped)}, such as {': '.join(next(iter(skipped.items())))}")
    if result["replay"]:
        show_replay(result["replay"], "  ")
    show(f"  Report: {report}")


def show_replay(replay: Mapping[str, Any], indent: str = "") -> None:
    for name, key in (("C-Acc", "c_acc"), ("ASR", "asr"), ("R-Acc", "r_acc")):
        show(f"{indent}{name:<6} {Rate(replay['counts'][key]['hits'], replay['counts'][key]['total'])}")
    for name, why in replay["skipped"].items():
        say(f"{indent}left out {name}: {why}")
