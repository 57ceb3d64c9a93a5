"""What the checks of one scan read."""

from dataclasses import dataclass

from auditor.loading.subject import Subject
from auditor.stages.recovery import Recovery
from auditor.stages.screening import Screened


@dataclass(frozen=True, eq=False)
class Audit:
    subject: Subject
    preset: str
    probes: list[str]
    fpr: float
    has_suspects: bool
    recovery: Recovery
    screened: Screened | Exception | None  # or what stopped that stage; None if no screen was chosen
    is_copy: bool  # of its base, so that nothing was searched
