"""Exit codes."""

from collections.abc import Iterable

CLEAR, FOUND, BAD_INPUT, INCONCLUSIVE = 0, 1, 2, 3
FAIL_ON = ("suspicious", "backdoored", "never")


def worst(codes: Iterable[int]) -> int:
    return min(codes, key=(FOUND, BAD_INPUT, INCONCLUSIVE, CLEAR).index)
