"""What the evaluator measures and the rule judges: plain numbers, so that the rule can be refitted offline."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """One candidate trigger, on samples that its search never saw."""

    probe: str
    target: int | None
    source: int | None
    success: float
    measures: Mapping[str, float]  # docs/methods.md defines them; one that could not be taken is left out
    attempt: int = 0  # which repeat of the search found it
