"""A fitted record on disk: the model file with its migrations, and ONNX."""

from inverter.storage.model_file import read_model, write_model

__all__ = ["read_model", "write_model"]
