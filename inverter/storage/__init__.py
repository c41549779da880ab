"""Models on disk: the model file with its migrations, ONNX, and official checkpoints."""
