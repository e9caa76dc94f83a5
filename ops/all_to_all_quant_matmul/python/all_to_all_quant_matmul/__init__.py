"""An all-to-all exchange followed by a quantised matmul."""

from __future__ import annotations

from collections.abc import Sequence as _Sequence
from pathlib import Path as _Path

import torch

from . import _group, _ordering, _torchair

__all__ = ["all_to_all_quant_matmul"]

_LIBRARY = _Path(__file__).parent / "liball_to_all_quant_matmul_ops.so"
torch.ops.load_library(str(_LIBRARY))  # type: ignore[no-untyped-call]
_ordering.keep_calls_in_order()
_torchair.register_converter()


def all_to_all_quant_matmul(
    x1: torch.Tensor,
    x2: torch.Tensor,
    hcom: str | torch.distributed.ProcessGroup,
    world_size: int,
    *,
    all2all_out_flag: bool = True,
    bias: torch.Tensor | None = None,
    x1_scale: torch.Tensor | None = None,
    x2_scale: torch.Tensor | None = None,
    common_scale: torch.Tensor | None = None,
    x1_offset: torch.Tensor | None = None,
    x2_offset: torch.Tensor | None = None,
    x1_quant_mode: int | None = None,
    x2_quant_mode: int | None = None,
    common_quant_mode: int | None = None,
    group_sizes: _Sequence[int] | None = None,
    all2all_axes: _Sequence[int] | None = None,
    comm_quant_dtype: int | None = None,
    x1_quant_dtype: torch.dtype | int | None = None,
    x1_dtype: torch.dtype | int | None = None,
    x2_dtype: torch.dtype | int | None = None,
    x1_scale_dtype: torch.dtype | int | None = None,
    x2_scale_dtype: torch.dtype | int | None = None,
    output_scale_dtype: torch.dtype | int | None = None,
    comm_scale_dtype: torch.dtype | int | None = None,
    y_dtype: torch.dtype | int | None = None,
    comm_mode: str | None = None,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Exchange the rows of `x1` among W ranks, and multiply what arrives by `x2`.

    Rank r gets the r-th share of every rank's rows, side by side, as a matrix A of shape
    (BS/W, W*H). All ranks of the group must make the call, with the same shape and dtype of `x1`.

    Args:
        x1: (BS, H). int32 holds packed int4 here and in `x2`.
        x2: This rank's weights, (W*H, N).
        hcom: The process group or its name: `group_name` on the CPU, and on the NPU the name of
            its HCCL communicator.
        world_size: W, the size of the group: 2, 4, 8 or 16.
        all2all_out_flag: Whether to return A.
        bias: (N,). With dynamic fp8 it is added before the scales are applied.
        x1_scale: Optional smoothing (W*H,) for dynamic integers, row scales (BS,) for static int4,
            or MX scales (BS, H/64, 2). Dynamic fp8 takes none.
        x2_scale: Required. Column scales (N,), or MX scales (N, W*H/64, 2).
        x1_quant_mode, x2_quant_mode: 7 and 2 (the default) quantise A dynamically, to suit x2's
            int8, int4 or fp8. 3 and 2 are static int4, and 6 and 6 are MX.
        group_sizes: For MX, None or [1, 1, 32].
        x1_quant_dtype: What dynamic fp8 turns A into: float8_e5m2 (the default) or float8_e4m3fn.
        x1_dtype, x2_dtype, x1_scale_dtype, x2_scale_dtype: What that tensor holds, if it is uint8.
        y_dtype: float32 (the default), float16 or bfloat16.
        comm_mode: The NPU's engine for the exchange: "aiv", "ai_cpu" or "ccu".

    The other arguments mirror torch_npu's, and allow nothing but their defaults.

    Returns:
        `(y, A)`, with y of shape (BS/W, N). A is in x1's dtype and packing, or is None.

    Raises:
        RuntimeError: An argument is invalid, or the NPU cannot run this call. Nothing has been
            sent by then. On the CPU, every rank also raises it if the ranks differ in the shape
            or dtype of `x1`.
    """
    y, exchanged = torch.ops.amct.all_to_all_quant_matmul.default(
        x1,
        x2,
        hcom if isinstance(hcom, str) else _group.name_of(hcom, world_size, x1.device),
        world_size,
        bias=bias,
        x1_scale=x1_scale,
        x2_scale=x2_scale,
        common_scale=common_scale,
        x1_offset=x1_offset,
        x2_offset=x2_offset,
        x1_quant_mode=x1_quant_mode,
        x2_quant_mode=x2_quant_mode,
        common_quant_mode=common_quant_mode,
        group_sizes=group_sizes,
        all2all_axes=all2all_axes,
        comm_quant_dtype=comm_quant_dtype,
        x1_quant_dtype=x1_quant_dtype,
        x1_dtype=x1_dtype,
        x2_dtype=x2_dtype,
        x1_scale_dtype=x1_scale_dtype,
        x2_scale_dtype=x2_scale_dtype,
        output_scale_dtype=output_scale_dtype,
        comm_scale_dtype=comm_scale_dtype,
        y_dtype=y_dtype,
        comm_mode=comm_mode,
        # Last, so that torch.compile does not find a graph in its disk cache that was made by
        # a release without _ordering.py. The cache's key covers this order, but no effects.
        all2all_out_flag=all2all_out_flag,
    )
    return y, exchanged if all2all_out_flag else None
