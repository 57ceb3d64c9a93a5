"""The probes for words and phrases."""
