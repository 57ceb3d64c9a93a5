"""What only text classifiers need: the search for insertions, their planting and removal, and word blame."""
