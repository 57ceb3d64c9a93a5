"""The folder that `--evidence` writes: what a supplier needs to see a backdoor without bdaudit."""
