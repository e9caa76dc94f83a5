"""The Python functions over the operators in `torch.ops.amct`."""

import torch


def encode_to_hifloat8(x: torch.Tensor) -> torch.Tensor:
    """Return the HiFloat8 codes of a float16 or bfloat16 tensor, as uint8 of the same shape.

    Values round to nearest, with ties away from zero. Finite values saturate at 32768.
    """
    codes: torch.Tensor = torch.ops.amct.encode_to_hifloat8.default(x)
    return codes


def decode_from_hifloat8(
    x: torch.Tensor, dtype: "torch.dtype | None" = torch.bfloat16
) -> torch.Tensor:
    """Return the exact values of uint8 HiFloat8 codes, as float16 or (for `None` too) bfloat16."""
    values: torch.Tensor = torch.ops.amct.decode_from_hifloat8.default(x, dtype)
    return values
