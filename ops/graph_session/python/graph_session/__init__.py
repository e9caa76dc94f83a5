"""Run an ONNX model from many threads, on the CPU or on Ascend NPUs."""

from ._session import GraphSession

__all__ = ["GraphSession"]
