"""Block rotation followed by int8, int4 or MX quantisation."""

from __future__ import annotations

from pathlib import Path as _Path

import torch

__all__ = ["rotate_quant"]

_LIBRARY = _Path(__file__).parent / "librotate_quant_ops.so"
torch.ops.load_library(str(_LIBRARY))  # type: ignore[no-untyped-call]


def rotate_quant(
    x: torch.Tensor,
    rotation: torch.Tensor,
    *,
    alpha: torch.Tensor | float | None = None,
    dst_dtype: torch.dtype | int | None = None,
    axis: int = -1,
    round_mode: str = "rint",
    scale_alg: int = 0,
    dst_type_max: float = 0.0,
    transpose_y: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Multiply each run of K elements of `x` by `rotation`, and quantise the result.

    Args:
        x: float16 or bfloat16, of shape (M, N), or (..., N) for the MX types.
        rotation: x's dtype, of shape (K, K), or (N/K, K, K) for the MX types.
        alpha: If between 0 and 1, each MX block is first clamped to this share of its largest
            magnitude. A number is rounded to bfloat16, and 0.0 means None.
        dst_dtype: `torch.int8` (the default), `torch.quint4x2`, or an MX type:
            `torch.float4_e2m1fn_x2`, `torch.float8_e4m3fn` or `torch.float8_e5m2`.
            torch_npu's constants work too.
        axis: Must be the last one.
        round_mode: "rint", or for fp4 also "round" or "floor".
        scale_alg: 0 rounds an MX scale down. 1 (fp8) and 2 (fp4) round it up, so that the block's
            largest magnitude fits.
        dst_type_max: For `scale_alg=2`, what that magnitude must fit under: from 6 to 12.
        transpose_y: Must be False.

    Returns:
        `(y, scale)`. int4 comes packed in int32, and fp4 in uint8. The scale is float32 of shape
        (M,) for the integer types, and float8_e8m0fnu of shape (..., ceil(N/64), 2) for MX.

    Raises:
        RuntimeError: An argument is invalid, or the NPU cannot run this call.
    """
    if alpha is not None and not isinstance(alpha, torch.Tensor):
        alpha = None if alpha == 0 else x.new_full((1,), alpha, dtype=torch.bfloat16)
    y, scale = torch.ops.amct.rotate_quant.default(
        x,
        rotation,
        alpha=alpha,
        dst_dtype=dst_dtype,
        axis=axis,
        round_mode=round_mode,
        scale_alg=scale_alg,
        dst_type_max=dst_type_max,
        transpose_y=transpose_y,
    )
    return y, scale
