"""The errors that users are meant to read."""


class InputError(Exception):
    """A file or an option cannot be used. The message names the cause and, where there is one, the remedy."""


class Inconclusive(Exception):
    """The model does not fit the clean set, so nothing that is measured on it would mean anything."""


class OutOfTime(Exception):
    """The scan's time limit has passed."""


def describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, InputError | OSError):
        return str(error)
    return f"{type(error).__name__}: {first_line(error)} (set BDAUDIT_DEBUG=1 for the traceback)"


def printable(text: str) -> str:
    """Names come from strangers' files, and must not steer the terminal or start a line of a CI log."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def first_line(error: BaseException, limit: int = 240) -> str:
    """A library's exception, short enough to quote inside a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:limit] if lines else type(error).__name__
