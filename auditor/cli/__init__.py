"""The command line. Each command parses, calls the API and prints; heavy imports wait until one runs."""

import signal
import sys
import threading
from functools import partial
from typing import Any

import click

from auditor.cli.demo import demo
from auditor.cli.inspect import inspect
from auditor.cli.plant import plant
from auditor.cli.repair import repair
from auditor.cli.replay import replay
from auditor.cli.report import report, schema, verify
from auditor.cli.scan import scan
from auditor.cli.screen import screen
from auditor.cli.terminal import say
from auditor.core.errors import Inconclusive, describe
from auditor.core.exits import BAD_INPUT, INCONCLUSIVE


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Python and click both exit with 1 on a crash or Ctrl-C, and 1 means that a backdoor was found."""
        if threading.current_thread() is threading.main_thread():  # so that SIGTERM cleans up as Ctrl-C does
            ctx.call_on_close(
                partial(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
            )
        try:
            return super().invoke(ctx)
        except click.UsageError, click.exceptions.Exit:
            raise
        except Inconclusive as error:
            say(f"inconclusive: {error}")
            sys.exit(INCONCLUSIVE)
        except (Exception, KeyboardInterrupt) as error:
            say(f"error: {describe(error)}")
            sys.exit(BAD_INPUT)


@click.group(
    cls=_Commands,
    commands=[scan, screen, replay, repair, plant, inspect, report, verify, schema, demo],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="bdaudit")
def main() -> None:
    """Audit image and text classifiers for backdoors.

    Exit codes: 0 no backdoor found, 1 the verdict reached --fail-on, 2 bad input or a crash, 3 inconclusive.
    """
