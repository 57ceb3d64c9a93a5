"""Trigger families. The same objects serve planting, the search, replay and repair."""

from auditor.triggers.base import SPARED, BaseTrigger, all_to_one
from auditor.triggers.family import Family
from auditor.triggers.insertion import Insertion
from auditor.triggers.trigger import FAMILIES, Trigger

__all__ = ["FAMILIES", "SPARED", "BaseTrigger", "Family", "Insertion", "Trigger", "all_to_one"]
