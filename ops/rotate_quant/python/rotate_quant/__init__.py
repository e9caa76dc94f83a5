"""Block rotation followed by int8, int4 or MX quantisation."""

from __future__ import annotations

from numbers import Integral as _Integral
from pathlib import Path as _Path

import torch

from . import _torchair

__all__ = ["dequantize", "hadamard", "rotate_quant"]

_LIBRARY = _Path(__file__).parent / "librotate_quant_ops.so"
torch.ops.load_library(str(_LIBRARY))  # type: ignore[no-untyped-call]
_torchair.register_converter()

# Every way to ask for int8 or int4: by default, or by torch's or torch_npu's number.
_INTEGER_TYPES = (None, 1, 16, 40, 258, 285)
# Of axis, round_mode, scale_alg, dst_type_max and transpose_y.
_DEFAULTS = (-1, "rint", 0, 0.0, False)
# torch takes a microsecond to turn a dtype into its number.
_DTYPE_CODES = {
    torch.int8: 1,
    torch.int4: 16,  # type: ignore[attr-defined]
    torch.quint4x2: 16,
    torch.float8_e5m2: 23,
    torch.float8_e4m3fn: 24,
}
_ROTATE_QUANT = torch.ops.amct.rotate_quant.default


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
        x: float16 or bfloat16, of shape (..., N).
        rotation: x's dtype, of shape (K, K), or (N/K, K, K) for the MX types.
        alpha: If between 0 and 1, each MX block is first clamped to this share of its largest
            magnitude. A number is rounded to bfloat16, and 0.0 means None.
        dst_dtype: `torch.int8` (the default), `torch.int4` or `torch.quint4x2`, or an MX type:
            `torch.float4_e2m1fn_x2`, `torch.float8_e4m3fn` or `torch.float8_e5m2`.
            torch_npu's constants work too.
        axis: Must be the last one.
        round_mode: "rint", or for fp4 also "round" or "floor".
        scale_alg: 0 rounds an MX scale down. 1 (fp8) and 2 (fp4) round it up, so that the block's
            largest magnitude fits.
        dst_type_max: For `scale_alg=2`, what that magnitude must fit under: from 6 to 12.
        transpose_y: Must be False.

    Returns:
        `(y, scale)`, which `dequantize` reads. int4 comes packed in int32, and fp4 in uint8. The
        scale is float32 of shape (...) for the integer types, and float8_e8m0fnu of shape
        (..., ceil(N/64), 2) for MX.

    Raises:
        RuntimeError: An argument is invalid, or the NPU cannot run this call.
    """
    if alpha is not None and not isinstance(alpha, torch.Tensor):
        alpha = None if alpha == 0 else x.new_full((1,), alpha, dtype=torch.bfloat16)

    if isinstance(dst_dtype, torch.dtype):
        dst_dtype = _DTYPE_CODES.get(dst_dtype, dst_dtype)

    # For the integer types the operator takes only a matrix, as the chips do.
    as_matrix = (
        isinstance(x, torch.Tensor) and x.dim() not in (0, 2) and dst_dtype in _INTEGER_TYPES
    )
    if as_matrix:
        last = x.dim() - 1
        if axis not in (None, -1, last):
            raise RuntimeError(f"rotate_quant: axis must be the last one, -1 or {last}, not {axis}")
        axis = -1

    # For one row, passing every keyword would take as long as the kernel.
    options: dict[str, object] = {}
    if alpha is not None:
        options["alpha"] = alpha
    if dst_dtype is not None:
        options["dst_dtype"] = dst_dtype
    if (axis, round_mode, scale_alg, dst_type_max, transpose_y) != _DEFAULTS:
        options.update(
            axis=axis,
            round_mode=round_mode,
            scale_alg=scale_alg,
            dst_type_max=dst_type_max,
            transpose_y=transpose_y,
        )

    matrix = x.unsqueeze(0).flatten(0, -2) if as_matrix else x
    y, scale = _ROTATE_QUANT(matrix, rotation, **options)
    if as_matrix:
        leading = x.shape[:-1]
        return y.view(*leading, y.shape[-1]), scale.view(leading)
    return y, scale


def dequantize(
    y: torch.Tensor, scale: torch.Tensor, dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    """Return the values that a result of `rotate_quant` stands for. They are still rotated.

    Args:
        y, scale: As `rotate_quant` returns them. Their dtypes tell which type was quantised to.
        dtype: float32, float16 or bfloat16. Each element is multiplied by its scale in float32,
            and then rounded to this.

    Returns:
        A tensor with the shape of the `x` that was quantised.

    Raises:
        RuntimeError: An argument is invalid, or `y` and `scale` do not belong together.
    """
    values: torch.Tensor = torch.ops.amct.dequantize.default(y, scale, dtype)
    return values


def hadamard(
    k: int, dtype: torch.dtype = torch.bfloat16, device: torch.device | str | int | None = None
) -> torch.Tensor:
    """Return Sylvester's Hadamard matrix of shape (k, k), scaled so that it is orthonormal.

    It is symmetric, so it is also its own inverse, up to the rounding of 1/sqrt(k) to `dtype`.

    Raises:
        RuntimeError: `k` is not a power of two, or `dtype` is not a float of 16 bits or more.
    """
    if not isinstance(k, _Integral) or isinstance(k, bool) or k < 1 or k & (k - 1):
        raise RuntimeError(f"hadamard: k must be a power of two, not {k!r}")
    if dtype not in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        raise RuntimeError(
            f"hadamard: dtype must be float16, bfloat16, float32 or float64, not {dtype!r}"
        )
    # On the CPU, so that an NPU is asked for one copy and not for many small operations.
    matrix = torch.full((1, 1), k**-0.5, dtype=dtype, device="cpu")
    while len(matrix) < k:
        top = torch.cat([matrix, matrix], dim=1)
        bottom = torch.cat([matrix, -matrix], dim=1)
        matrix = torch.cat([top, bottom])
    return torch.as_tensor(matrix, device=device)
