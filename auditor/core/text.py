"""From a text file's bytes to its text."""

import math
import unicodedata

from auditor.core.errors import InputError


def decode_text(name: str, data: bytes) -> str:
    """UTF-8, or what Excel saves: Windows-1252, or UTF-16 with a byte order mark. The mark is dropped."""
    from charset_normalizer import from_bytes  # noqa: PLC0415 - `--help` need not wait for it

    # The first encoding that fits every byte wins. Judging how natural the text looks misreads short lists of names.
    match = from_bytes(
        data,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise InputError(f"{name} is not UTF-8, Windows-1252 or UTF-16 text with a byte order mark: save it as UTF-8")
    if "\0" in str(match):
        raise InputError(f"{name} has zero bytes, as UTF-16 without a byte order mark does: save it as UTF-8")
    return str(match)


def lines(text: str) -> list[str]:
    """A list of names, one a line, in the Unicode form in which names are compared."""
    return [line.strip() for line in unicodedata.normalize("NFC", text).splitlines() if line.strip()]
