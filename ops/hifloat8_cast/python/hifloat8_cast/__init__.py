"""Casts between float16 or bfloat16 and HiFloat8, whose codes are stored as uint8."""

from pathlib import Path as _Path

import torch

from .ops import decode_from_hifloat8, encode_to_hifloat8

__all__ = ["decode_from_hifloat8", "encode_to_hifloat8"]

torch.ops.load_library(str(_Path(__file__).parent / "libhifloat8_cast_ops.so"))  # type: ignore[no-untyped-call]
