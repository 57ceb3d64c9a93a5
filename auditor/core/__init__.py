"""Results, errors and files. Nothing here imports torch."""
