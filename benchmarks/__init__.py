"""Detection rates and timings."""
