"""Trigger families. The same objects serve planting, the search, replay and repair."""

from auditor.triggers.base import SPARED, all_to_one
from auditor.triggers.family import Family
from auditor.triggers.insertion import Insertion
from auditor.triggers.trigger import FAMILIES, Trigger

AnyTrigger = Trigger | Insertion

__all__ = ["FAMILIES", "SPARED", "AnyTrigger", "Family", "Insertion", "Trigger", "all_to_one"]
