"""The errors that users are meant to read."""


class InputError(Exception):
    """A file or an option cannot be used. The message names the cause and, where there is one, the remedy."""


class Inconclusive(Exception):
    """The model does not fit the clean set, so nothing that is measured on it would mean anything."""


def first_line(error: BaseException, limit: int = 240) -> str:
    """A library's exception, short enough to quote inside a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:limit] if lines else type(error).__name__
