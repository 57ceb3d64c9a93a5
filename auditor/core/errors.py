"""The errors that users are meant to read."""

import os
import re
import traceback

_FOLDERS = re.compile(r"""(?<![\w./:<-])(?:/|[A-Za-z]:\\)(?:[^/\\'"\n]+[/\\])+""")


class InputError(Exception):
    """A file or an option cannot be used. The message names the cause and, where there is one, the remedy."""


class Inconclusive(Exception):
    """The model does not fit the clean set, so nothing that is measured on it would mean anything."""


class OutOfTime(Exception):
    """The scan's time limit has passed."""


def is_debugging() -> bool:
    return bool(os.environ.get("BDAUDIT_DEBUG"))


def describe(error: BaseException) -> str:
    """One line for the user. Under BDAUDIT_DEBUG, the traceback is printed too."""
    if is_debugging():
        traceback.print_exception(error)
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, InputError | OSError):
        return str(error)
    return f"{type(error).__name__}: {first_line(error)} (set BDAUDIT_DEBUG=1 for the traceback)"


def failure(error: BaseException) -> str:
    """Why a piece of a scan stopped, for a result that is passed around."""
    if isinstance(error, OutOfTime):
        return "time ran out"
    if is_debugging():
        traceback.print_exception(error)
    return f"it stopped with {type(error).__name__}: {without_folders(first_line(error))}"


def without_folders(message: str) -> str:
    """An error may quote an absolute path, and with it a user's name."""
    return _FOLDERS.sub("", message)


def printable(text: str) -> str:
    """Names come from strangers' files, and must not steer the terminal or start a line of a CI log."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def first_line(error: BaseException, limit: int = 240) -> str:
    """A library's exception, short enough to quote inside a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:limit] if lines else type(error).__name__
