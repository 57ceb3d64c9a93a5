"""PyTorch modules, and the checkpoints that they are built from."""
