"""bdaudit: audits image and text classifiers for backdoors.

Names load on first use, so that the command line starts without importing torch.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from auditor.core.errors import Inconclusive, InputError
from auditor.core.notebook import Displayed

if TYPE_CHECKING:
    from auditor.api.guard import Guard
    from auditor.api.plant import plant
    from auditor.api.repair import repair
    from auditor.api.replay import replay
    from auditor.api.scan import assert_no_backdoor, scan
    from auditor.api.screen import screen
    from auditor.core.results import AuditResult
    from auditor.handover.folder import write_evidence
    from auditor.report.html import write_report
    from auditor.triggers import Trigger

# torch's threads read this when it is imported. Left alone they spin between operators, and starve a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
Displayed.render = lambda result: importlib.import_module("auditor.report.html").notebook_view(result)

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
    "write_evidence",
    "write_report",
]
_HOMES = {
    "AuditResult": "core.results", "Guard": "api.guard", "Trigger": "triggers", "assert_no_backdoor": "api.scan",
    "plant": "api.plant", "repair": "api.repair", "replay": "api.replay", "scan": "api.scan", "screen": "api.screen",
    "write_evidence": "handover.folder", "write_report": "report.html",
}  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'auditor' has no attribute {name!r}")
    return getattr(importlib.import_module(f"auditor.{_HOMES[name]}"), name)
