"""One Classifier interface, with ONNX and PyTorch behind it."""
