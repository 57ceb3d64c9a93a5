"""The names of a model's candidates: a file of a folder, a key of a checkpoint, an output, joined by colons."""

from collections.abc import Sequence

from auditor.core.errors import InputError

_OUTPUT = "output="


class Misfit(InputError):
    """These weights are not those of this architecture, so no loader could serve them as it."""


def joined(*parts: str | None) -> str:
    return ":".join(filter(None, parts))


def with_output(name: str | None, output: str | None) -> str:
    return joined(name, output and _OUTPUT + output)


def split_output(choice: str | None) -> tuple[str | None, str | None]:
    """The name of the weights, and that of the output."""
    weights, _, output = f":{choice or ''}".partition(f":{_OUTPUT}")
    return weights[1:] or None, output or None


def split_file(choice: str, files: Sequence[str], title: str) -> tuple[str, str | None]:
    """The file, and the key inside it."""
    file = max((name for name in files if f"{choice}:".startswith(f"{name}:")), key=len, default=None)
    if file is None:
        raise unknown_choice(choice, title, files)
    return file, choice[len(file) + 1 :] or None


def unknown_choice(choice: str, title: str, names: Sequence[str]) -> InputError:
    return InputError(f"--weights: {title} has no {choice!r}. It has: {', '.join(names) or 'one model, with no name'}")
