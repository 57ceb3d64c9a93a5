"""The Python API: one file a public call."""
