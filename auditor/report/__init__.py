"""Every output format, written from a result's plain data."""
