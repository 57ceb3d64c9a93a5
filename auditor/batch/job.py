"""One scan to run, and what comes back from it."""

from dataclasses import dataclass, field
from typing import Any

from auditor.core.formats import RESULT_SCHEMA


@dataclass(frozen=True)
class Job:
    model: str
    settings: dict[str, Any]  # the keyword arguments of auditor.scan


@dataclass(frozen=True)
class Outcome:
    """Plain JSON, so that it can cross processes and be stored."""

    result: dict[str, Any]
    triggers: dict[str, str] = field(default_factory=dict)  # a finding's id: its trigger file, in base64

    @classmethod
    def failed(cls, job: Job, why: str) -> "Outcome":
        return cls({"schema": RESULT_SCHEMA, "verdict": None, "model": {"path": job.model}, "error": why})

    @property
    def is_complete(self) -> bool:
        """A scan that broke or ran out of time may do better next time."""
        return bool(self.result["verdict"]) and all(c["status"] != "failed" for c in self.result["checks"].values())
