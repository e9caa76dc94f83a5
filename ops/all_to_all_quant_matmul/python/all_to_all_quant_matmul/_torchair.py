"""Hands the operator to torchair's converter for `npu_all_to_all_quant_matmul`.

torchair's graph mode runs no NPU kernel of ours, so this spells the call as npu.cpp does. The Meta
kernel has checked the arguments. Tensors here are nodes of torchair's graph.
"""

from __future__ import annotations

import importlib
from typing import Any

import torch

_MX_MODE = 6
# torchair knows these dtypes by one number each: torch's, or else torch_npu's.
_Y_CODES = {torch.float16: 5, torch.float32: 6, torch.bfloat16: 15}
_E5M2, _E4M3, _E8M0, _FP4 = 23, 24, 293, 296
# What a label of fp8 may be: torch's number, torch_npu's, or the dtype itself.
_FP8_LABELS = {
    **dict.fromkeys([_E5M2, 291, torch.float8_e5m2], torch.float8_e5m2),
    **dict.fromkeys([_E4M3, 292, torch.float8_e4m3fn], torch.float8_e4m3fn),
}


def register_converter() -> None:
    """Do what `torchair.register_fx_node_ge_converter` does, without loading torchair."""
    _convert.require_meta = True  # type: ignore[attr-defined]
    overload: Any = torch.ops.amct.all_to_all_quant_matmul._unordered
    overload._ge_converter = _convert


def _convert(
    x1: Any, x2: Any, hcom: str, world_size: int, *, meta_outputs: Any, **options: Any
) -> tuple[Any, Any]:
    if x2.meta.dtype in (torch.int8, torch.int32):
        raise RuntimeError(
            "all_to_all_quant_matmul: torchair's graph mode needs x2 of fp8 or fp4; "
            "call the integer modes outside the compiled function, or use another backend"
        )
    y_meta, exchanged_meta = meta_outputs
    wants_exchanged = options.get("all2all_out_flag", True)
    x1_operand, x1_label = _operand(x1, options.get("x1_dtype"))
    x2_operand, x2_label = _operand(x2, options.get("x2_dtype"))
    is_mx = options.get("x1_quant_mode") == _MX_MODE
    y, exchanged = _call(
        torch.ops.npu.npu_all_to_all_quant_matmul.default,
        x1_operand,
        x2_operand,
        hcom,
        world_size,
        all2all_out_flag=wants_exchanged,
        bias=options.get("bias"),
        x1_dtype=x1_label,
        x2_dtype=x2_label,
        y_dtype=_Y_CODES[y_meta.dtype],
        comm_mode=options.get("comm_mode"),
        **(_mx_options(options) if is_mx else _dynamic_options(options)),
    )
    graph = importlib.import_module("torchair.ge._ge_graph")
    # The other ranks wait for this call, even if its results are not used.
    graph.dont_prune_me(y)
    if not wants_exchanged:
        return y, graph.Const([], dtype=x1.dtype)
    if x1_operand is x1:
        return y, exchanged
    return y, _call(torch.ops.aten.view.dtype, exchanged, exchanged_meta.dtype)


def _dynamic_options(options: dict[str, Any]) -> dict[str, Any]:
    is_e4m3 = _FP8_LABELS.get(options.get("x1_quant_dtype")) == torch.float8_e4m3fn
    return {"x2_scale": options["x2_scale"], "x1_quant_dtype": _E4M3 if is_e4m3 else _E5M2}


def _mx_options(options: dict[str, Any]) -> dict[str, Any]:
    return {
        "x1_scale": _view(options["x1_scale"], torch.uint8),
        "x2_scale": _view(options["x2_scale"], torch.uint8),
        "x1_scale_dtype": _E8M0,
        "x2_scale_dtype": _E8M0,
        "x1_quant_mode": _MX_MODE,
        "x2_quant_mode": _MX_MODE,
        "group_sizes": [1, 1, 32],
        "x1_quant_dtype": _E5M2,  # MX does not use it, but the converter fails on None.
    }


def _operand(tensor: Any, label: Any) -> tuple[Any, int | None]:
    """Return the tensor and its label. torchair takes fp8 as itself, and fp4 as labelled uint8."""
    dtype = _FP8_LABELS.get(label, tensor.meta.dtype)
    if dtype.itemsize > 1 or dtype in _FP8_LABELS:
        return _view(tensor, dtype), None
    if dtype != torch.uint8:
        raise RuntimeError(
            "all_to_all_quant_matmul: torchair's graph mode needs fp4 as uint8; "
            "view it so outside the compiled function, and give x1_dtype and x2_dtype"
        )
    return tensor, _FP4


def _view(tensor: Any, dtype: torch.dtype) -> Any:
    if tensor.meta.dtype == dtype:
        return tensor
    viewed = _call(torch.ops.aten.view.dtype, tensor, dtype)
    viewed.set_meta(tensor.meta.view(dtype))
    return viewed


def _call(operator: Any, *args: Any, **kwargs: Any) -> Any:
    converters = importlib.import_module("torchair._ge_concrete_graph.fx2ge_converter")
    return converters._get_converter(operator)(*args, **kwargs)
