"""Trigger families. The same objects serve the search, replay and the sample models."""

from auditor.triggers.family import Family
from auditor.triggers.trigger import FAMILIES, SPARED, Trigger

__all__ = ["FAMILIES", "SPARED", "Family", "Trigger"]
