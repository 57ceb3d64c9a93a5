"""Does this input carry a trigger? Orion, TED, feature distance and Activation Clustering."""
