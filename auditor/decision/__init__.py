"""From the search's readings to a score and a verdict."""
