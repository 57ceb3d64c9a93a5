"""Options that several commands share."""

import logging
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from auditor.cli.settings import load_config, settings_in_force
from auditor.cli.terminal import ProgressHandler
from auditor.core.exits import FAIL_ON
from auditor.core.outputs import Kind, require_outputs

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
PATH = click.Path(path_type=Path)


def together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


def numbers(text: str) -> tuple[float, ...]:
    return tuple(float(part) for part in text.strip("[]()").replace(",", " ").split())


def size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)(?:[x,](\d+))?", text.strip().lower())):
        raise ValueError("give a side such as 224, or HEIGHTxWIDTH")
    return int(found[1]), int(found[2] or found[1])


def position(text: str) -> tuple[int, int]:
    x, y = map(int, text.split(","))
    return x, y


def clean(required: bool = True) -> Decorator:
    about = "About 200 images or texts of your own that carry no trigger."
    return click.option("--clean", required=required, type=PATH, metavar="SET", help=about)


def report(default: str) -> Decorator:
    return click.option("-o", "--output", type=PATH, default=default, show_default=True, help="The HTML report.")


def _show_progress(ctx: click.Context, parameter: click.Parameter, verbose: bool) -> None:
    log, handler = logging.getLogger("auditor"), ProgressHandler(verbose)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    ctx.call_on_close(handler.close)
    ctx.call_on_close(lambda: log.removeHandler(handler))


preset = click.option(
    "--preset", type=click.Choice(["quick", "standard", "thorough"]), default="standard", show_default=True
)
steps = click.option("--steps", type=click.IntRange(10), help="Training steps. [default: to suit the job]")
no_images = click.option("--no-images", is_flag=True, help="Keep your images and texts out of what is written.")
json_output = click.option("--json", "json_path", type=PATH, metavar="FILE", help="Also write the result as JSON.")
fpr = click.option(
    "--fpr",
    type=click.FloatRange(0, 0.5, min_open=True),
    default=0.02,
    show_default=True,
    help="The share of clean inputs that the screens may flag.",
)
supplied_trigger = together(
    click.option(
        "--triggered", type=PATH, metavar="SET", help="Inputs with a known trigger, labelled with their true classes."
    ),
    click.option(
        "--target", metavar="CLASS", help="The output index or class name that --triggered, --phrase or a PNG aims at."
    ),
    click.option("--trigger", type=PATH, metavar="FILE", help="A trigger file, or a PNG patch or blend."),
    click.option("--phrase", metavar="TEXT", help="A text model's known trigger."),
    click.option("--at", type=position, metavar="X,Y", help="A PNG patch's top left pixel. [default: stretch it]"),
    click.option("--opacity", type=click.FloatRange(0, 1, min_open=True), help="Of the PNG. [default: its own]"),
)
verbose = click.option(
    "-v", "--verbose", is_flag=True, expose_value=False, callback=_show_progress, help="Show progress in a log too."
)
model = together(
    click.option("--arch", metavar="NAME", help="For plain weights: a torchvision or timm name, or file.py:factory."),
    click.option("--weights", metavar="NAME", help="One of several models in a file or a folder. [default: scan all]"),
    click.option("--base", metavar="MODEL", help="A model that you trust, to compare with; or an adapter's base."),
    click.option("--task", type=click.Choice(["single-label", "multi-label", "embedding"]), help="[default: found]"),
    click.option("--trust-code", is_flag=True, help="Load TorchScript, .pt2 or a pickled module. These can run code."),
    click.option("--size", type=size, metavar="N|HxW", help="The input size. [default: found]"),
    click.option("--mean", type=numbers, metavar="R,G,B", help="Subtracted from the pixels. [default: found]"),
    click.option("--std", type=numbers, metavar="R,G,B", help="Divides the pixels. [default: found]"),
    click.option(
        "--scale",
        type=click.FloatRange(0, min_open=True),
        metavar="1|255",
        help="The value of a white pixel. [default: found]",
    ),
    click.option("--bgr/--rgb", default=None, help="The channel order. [default: found]"),
    click.option("--class-names", type=PATH, metavar="FILE", help="One name a line, in the order of the outputs."),
    click.option(
        "--layers", type=names, default="", metavar="NAME,...", help="The hidden layers to watch. [default: found]"
    ),
    click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N."),
    click.option(
        "--seed",
        type=click.IntRange(0, 2**32),
        default=0,
        show_default=True,
        help="The same seed gives the same result.",
    ),
    click.option(
        "--config",
        type=PATH,
        is_eager=True,
        expose_value=False,
        callback=load_config,
        metavar="FILE",
        help="Settings and waivers. [default: bdaudit.toml, else pyproject.toml]",
    ),
    verbose,
)

_FORMATS = {
    "sarif": "SARIF 2.1.0",
    "junit": "JUnit XML",
    "markdown": "a Markdown summary",
    "cyclonedx": "a CycloneDX 1.6 model entry",
}
_SIGN_OFF = {
    "supplier": "The model's supplier",
    "reviewer": "The reviewer's name",
    "clean-source": "Where the clean set came from",
}
outputs = together(
    json_output,
    *(
        click.option(f"--{name}", type=PATH, metavar="FILE", help=f"Also write {what}.")
        for name, what in _FORMATS.items()
    ),
    *(
        click.option(f"--{name}", metavar="TEXT", help=f"{what}, for the report's first page.")
        for name, what in _SIGN_OFF.items()
    ),
    no_images,
    click.option(
        "--fail-on", type=click.Choice(FAIL_ON), help="The verdict that fails the gate. [default: suspicious]"
    ),
)


def checked_inputs(
    outputs: Iterable[tuple[Path | None, Kind]], models: Iterable[Any], others: Iterable[Any]
) -> list[Path]:
    """The files that the command reads. Bad settings and outputs are refused here, before the heavy imports."""
    from auditor.loading.inputs import input_files

    inputs = input_files(models, [*others, settings_in_force(click.get_current_context()).path])
    require_outputs(outputs, inputs)
    return inputs


def prepare(outputs: Iterable[tuple[Path | None, Kind]], model: str, others: Iterable[Any]) -> None:
    """The same, and then set the process up for long work."""
    checked_inputs(outputs, [model], others)

    from auditor.models.devices import keep_freed_memory

    keep_freed_memory()
