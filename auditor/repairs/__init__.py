"""Removing a backdoor from a model's weights."""
