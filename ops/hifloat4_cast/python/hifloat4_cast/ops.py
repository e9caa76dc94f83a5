"""The Python function over `torch.ops.amct.hifloat4_fake_quant`."""

import torch


def hifloat4_fake_quant(x: torch.Tensor, qdim: int = -1) -> torch.Tensor:
    """Quantise float16, bfloat16 or float32 to HiFloat4, and return the values in the same dtype.

    Each 64 neighbours on the axis `qdim` share a scale, so its length must be a multiple of 64.
    """
    values: torch.Tensor = torch.ops.amct.hifloat4_fake_quant.default(x, qdim)
    return values
