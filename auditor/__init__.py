"""bdaudit: audits image and text classifiers for backdoors.

Names load on first use, so that the command line starts without importing torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from auditor.errors import Inconclusive, InputError

if TYPE_CHECKING:
    from auditor.audit import assert_no_backdoor, replay, scan
    from auditor.guard import Guard
    from auditor.planter import plant
    from auditor.repairer import repair
    from auditor.report.html import write_report
    from auditor.results import AuditResult
    from auditor.screening import screen
    from auditor.triggers import Trigger

__all__ = [
    "AuditResult",
    "Guard",
    "Inconclusive",
    "InputError",
    "Trigger",
    "assert_no_backdoor",
    "plant",
    "repair",
    "replay",
    "scan",
    "screen",
    "write_report",
]
_HOMES = {
    "AuditResult": "results", "Guard": "guard", "Trigger": "triggers", "replay": "audit", "scan": "audit",
    "screen": "screening", "write_report": "report.html", "plant": "planter", "repair": "repairer",
    "assert_no_backdoor": "audit",
}  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'auditor' has no attribute {name!r}")
    return getattr(importlib.import_module(f"auditor.{_HOMES[name]}"), name)
