"""Measures a trigger: its replay, and its readings on samples that no search saw."""
