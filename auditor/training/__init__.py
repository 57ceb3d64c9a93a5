"""Planting a backdoor, and unlearning one."""
