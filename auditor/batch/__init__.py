"""Scans as jobs: cached, resumable, and each in a process of its own. Only the worker imports torch."""
