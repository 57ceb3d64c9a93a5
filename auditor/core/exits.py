"""Exit codes."""

from collections.abc import Iterable

CLEAR, FOUND, BAD_INPUT, INCONCLUSIVE = 0, 1, 2, 3
FAIL_ON = {"suspicious": ("suspicious", "backdoored"), "backdoored": ("backdoored",), "never": ()}


def exit_code(verdicts: Iterable[str | None], fail_on: str) -> int:
    """None stands for a model that could not be scanned."""
    seen = set(verdicts)
    if seen.intersection(FAIL_ON[fail_on]):
        return FOUND
    return BAD_INPUT if None in seen else INCONCLUSIVE if "inconclusive" in seen else CLEAR
