"""Trigger search: one engine, and the probes that spend its budget."""
