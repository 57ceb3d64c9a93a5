"""Fine-tunes of public backbones, with known answers."""
