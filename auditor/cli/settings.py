"""Settings from bdaudit.toml, [tool.bdaudit] or a manifest, read with the command line's own option types."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from auditor.cli.terminal import say
from auditor.core.errors import InputError
from auditor.core.formats import SETTINGS_VERSION
from auditor.core.text import decode_text

_KEY = "bdaudit.settings"  # in click's context
_FILES = ("bdaudit.toml", "pyproject.toml")
_OUTPUTS = {"output", "json", "sarif", "junit", "markdown", "cyclonedx", "evidence"}
# The working folder may be a stranger's download, so a file that is merely found there can do only these things.
_HARMLESS = {"canary", "jobs", "device", "time-limit", "supplier", "reviewer", "clean-source"}
_HARMLESS_VALUES = {"fail-on": ("suspicious",), "preset": ("standard", "thorough"), "no-images": ("True",)}


@dataclass(frozen=True)
class Settings:
    path: Path | None = None
    is_named: bool = True
    values: Mapping[str, str] = field(default_factory=dict)
    waivers: list[dict[str, Any]] = field(default_factory=list)


def load_config(ctx: click.Context, parameter: click.Parameter, named: Path | None) -> None:
    """An eager option's callback: the file's settings become the command's defaults."""
    path = named or next((Path(name) for name in _FILES if Path(name).is_file()), None)
    if path is None or not ((table := _read(path)) or named):
        return
    say(f"settings from {path}")
    waivers, own = _tables(table.pop("waiver", []), path), _options(ctx.command)
    values = _checked(table, _options(ctx.find_root().command.commands["scan"]), path)  # type: ignore[attr-defined]
    own = {key: option for key, option in own.items() if not option.multiple}  # a setting holds one value
    values = {key: v for key, v in values.items() if key in own and (ctx.command.name == "scan" or key not in _OUTPUTS)}
    ctx.meta[_KEY] = Settings(path, bool(named), values, waivers if ctx.command.name == "scan" else [])
    ctx.default_map = {str(own[key].name): value for key, value in values.items()}


def settings_in_force(ctx: click.Context) -> Settings:
    """Refuses a file that was found, not named, and would loosen the gate, choose the samples or overwrite a file."""
    settings: Settings = ctx.meta.get(_KEY, Settings())
    if settings.is_named:
        return settings
    options = _options(ctx.command)
    effective = [
        k for k in settings.values if ctx.get_parameter_source(str(options[k].name)) is ParameterSource.DEFAULT_MAP
    ]
    for key in [key for key in effective if not _is_harmless(key, settings.values[key])] + ["waiver"] * bool(
        settings.waivers
    ):
        raise InputError(
            f"{settings.path}: {key} takes effect only if you name this file, with --config {settings.path}"
        )
    return settings


def _is_harmless(key: str, value: str) -> bool:
    if key in _OUTPUTS:
        return Path(value).resolve().is_relative_to(Path.cwd().resolve()) and not Path(value).exists()
    return key in _HARMLESS or value in _HARMLESS_VALUES.get(key, ())


def read_manifest(ctx: click.Context, path: Path, defaults: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Each model's place and settings. The top level overrides `defaults`, and each [[model]] overrides that."""
    table = _read(path)
    entries = _tables(table.pop("model", []), path)
    if not entries or not all(isinstance(entry.get("path"), str) for entry in entries):
        raise InputError(f"{path} needs one [[model]] table for each model, with its path")
    # A manifest may come with the models that it lists, so it cannot ask for their code to be run.
    options = {key: o for key, o in _options(ctx.command).items() if o.name in defaults and key != "trust-code"}
    models = []
    for entry in entries:
        place = _located(entry.pop("path"), path)
        values = _checked(table, options, path) | _checked(entry, options, path)
        if ".py:" in values.get("arch", "") and not defaults["trust_code"]:
            raise InputError(f"{path}: arch names a Python file, which runs only with --trust-code")
        own = {str(options[key].name): options[key].type_cast_value(ctx, value) for key, value in values.items()}
        models.append((place, {**defaults, **own}))
    return models


def _read(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(decode_text(path.name, path.read_bytes()).replace("\r\n", "\n").replace("\r", "\n"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    if path.name == "pyproject.toml" or "tool" in table:
        table = table.get("tool", {}).get("bdaudit", {})
    version = str(table.pop("version", SETTINGS_VERSION)).removesuffix(".0")
    if version != str(SETTINGS_VERSION):
        advice = "upgrade bdaudit to read it" if version.isdecimal() else f"write version = {SETTINGS_VERSION}"
        raise InputError(f"{path} is of version {version}: {advice}")
    return table


def _tables(value: Any, path: Path) -> list[dict[str, Any]]:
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
    """Each value as it would be typed."""
    values = {}
    for name, value in table.items():
        key = name.replace("_", "-")
        if key not in options:
            raise InputError(f"{path}: {name!r} is not a setting here; use {', '.join(options)}")
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        is_path = isinstance(options[key].type, click.Path) or key == "base" or (key == "arch" and ".py:" in text)
        values[key] = _located(text, path) if is_path else text
    return values


def _located(place: str, file: Path) -> str:
    """Paths start from the file's own folder."""
    return place if "://" in place else str(file.parent / place)
