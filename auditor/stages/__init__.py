"""The costly work of a scan. Each stage returns a value, which the checks then read."""
