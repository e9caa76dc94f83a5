"""Typed buffers on the host or an NPU, which NumPy and torch can view without a copy."""

from ._tensor import DataType, Tensor, TensorDesc

__all__ = ["DataType", "Tensor", "TensorDesc"]
