"""Settings from bdaudit.toml, [tool.bdaudit] or a manifest, read with the command line's own option types."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import click

from auditor.batch.job import Job
from auditor.cli.terminal import say
from auditor.core.errors import InputError
from auditor.core.formats import SETTINGS_VERSION
from auditor.models.places import HUB_PREFIX, models_in
from auditor.report.waivers import Waiver

WAIVERS = "bdaudit.waivers"  # their key in click's context
_FILES = ("bdaudit.toml", "pyproject.toml")
_OUTPUTS = {"output", "json", "sarif", "junit", "markdown", "cyclonedx"}
# The working folder may be a stranger's download, so a file that is merely found there cannot do these things.
_ONLY_WHEN_NAMED = {"trust-code", "scheduler", "cache"}


def load_config(ctx: click.Context, parameter: click.Parameter, named: Path | None) -> None:
    """An eager option's callback: the file's settings become the command's defaults."""
    path = named or next((Path(name) for name in _FILES if Path(name).is_file()), None)
    table = _read(path) if path else {}
    if path is None or not table:
        return
    say(f"settings from {path}")
    ctx.meta[WAIVERS] = [Waiver.parse(entry, path.name) for entry in _tables(table.pop("waiver", []), path)]
    values = _checked(table, _options(ctx.find_root().command.commands["scan"]), path)  # type: ignore[attr-defined]
    for key, value in values.items():
        if not named and (key in _ONLY_WHEN_NAMED or (key == "arch" and ".py:" in value)):
            raise InputError(f"{path}: {key} takes effect only if you name this file with --config")
        if not named and key in _OUTPUTS and not Path(value).resolve().is_relative_to(Path.cwd().resolve()):
            raise InputError(f"{path}: {key} lies outside this folder, so name this file with --config")
    own = _options(ctx.command)
    shared = values if ctx.command.name == "scan" else {k: v for k, v in values.items() if k not in _OUTPUTS}
    ctx.default_map = {str(own[key].name): value for key, value in shared.items() if key in own}


def read_manifest(ctx: click.Context, path: Path, defaults: Mapping[str, Any]) -> list[Job]:
    """The manifest's top level overrides the scan's `defaults`, and each [[model]] overrides that."""
    table = _read(path)
    entries = _tables(table.pop("model", []), path)
    if not entries or not all(isinstance(entry.get("path"), str) for entry in entries):
        raise InputError(f"{path} needs one [[model]] table for each model, with its path")
    # A manifest may come with the models that it lists, so it cannot ask for their code to be run.
    options = {key: o for key, o in _options(ctx.command).items() if o.name in defaults and key != "trust-code"}
    jobs = []
    for entry in entries:
        source = entry.pop("path")
        values = _checked(table, options, path) | _checked(entry, options, path)
        if ".py:" in values.get("arch", "") and not defaults["trust_code"]:
            raise InputError(f"{path}: arch names a Python file, which runs only with --trust-code")
        own = {str(options[key].name): options[key].type_cast_value(ctx, value) for key, value in values.items()}
        place = source if source.startswith(HUB_PREFIX) else str(path.parent / source)
        jobs += [Job(model, {**defaults, **own}) for model in models_in(place)]
    return jobs


def _read(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from error
    if path.name == "pyproject.toml" or "tool" in table:
        table = table.get("tool", {}).get("bdaudit", {})
    if (version := table.pop("version", SETTINGS_VERSION)) != SETTINGS_VERSION:
        raise InputError(f"{path} is of version {version}: upgrade bdaudit to read it")
    return table


def _tables(value: Any, path: Path) -> Collection[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(entry, dict) for entry in value):
        raise InputError(f"{path}: write each model or waiver as a table with double brackets, such as [[waiver]]")
    return value


def _options(command: click.Command) -> dict[str, click.Option]:
    return {
        next(flag for flag in option.opts if flag.startswith("--"))[2:]: option
        for option in command.params
        if isinstance(option, click.Option) and option.expose_value
    }


def _checked(table: Mapping[str, Any], options: Mapping[str, click.Option], path: Path) -> dict[str, str]:
    """Each value as it would be typed. Paths start from the file's own folder."""
    values = {}
    for name, value in table.items():
        key = name.replace("_", "-")
        if key not in options:
            raise InputError(f"{path}: {name!r} is not a setting here; use {', '.join(options)}")
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        is_path = isinstance(options[key].type, click.Path) or (key == "arch" and ".py:" in text)
        values[key] = str(path.parent / text) if is_path else text
    return values
