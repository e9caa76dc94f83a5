"""Rounds floats to the values of HiFloat4, a 4-bit format with shared scales."""

from pathlib import Path as _Path

import torch

from .ops import hifloat4_fake_quant

__all__ = ["hifloat4_fake_quant"]

torch.ops.load_library(str(_Path(__file__).parent / "libhifloat4_cast_ops.so"))  # type: ignore[no-untyped-call]
