"""A fitted model as an ONNX file, for devices without Python. Needs the onnx extra."""

from mastaba.export.model import save_onnx, to_onnx

__all__ = ["save_onnx", "to_onnx"]
