"""Text models with known answers."""
