"""A model with its clean set: finds the preprocessing, the label map and the task."""
