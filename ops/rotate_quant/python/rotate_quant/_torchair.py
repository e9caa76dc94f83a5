"""Hands rotate_quant to torchair's converter for `npu_rotate_quant`.

torchair's graph mode runs no NPU kernel of ours, so this spells the call as npu.cpp does. The Meta
kernel has checked the arguments. Tensors here are nodes of torchair's graph.
"""

from __future__ import annotations

import importlib
from typing import Any

import torch

# torchair's number for dst_dtype, by the dtype of y.
_DST_CODES = {
    torch.int8: 1,
    torch.int32: 16,
    torch.float8_e5m2: 23,
    torch.float8_e4m3fn: 24,
    torch.uint8: 296,
}


def register_converter() -> None:
    """Do what `torchair.register_fx_node_ge_converter` does, without loading torchair."""
    _convert.require_meta = True  # type: ignore[attr-defined]
    torch.ops.amct.rotate_quant.default._ge_converter = _convert  # type: ignore[attr-defined]


def _convert(x: Any, rotation: Any, *, meta_outputs: Any, **options: Any) -> Any:
    converters = importlib.import_module("torchair._ge_concrete_graph.fx2ge_converter")
    given = {name: value for name, value in options.items() if value is not None}
    given["dst_dtype"] = _DST_CODES[meta_outputs[0].dtype]
    if "alpha" in given and given["alpha"].rank != 1:
        reshape = converters._get_converter(torch.ops.aten.reshape.default)
        given["alpha"] = reshape(given["alpha"], [1])
    convert = converters._get_converter(torch.ops.npu.npu_rotate_quant.default)
    return convert(x, rotation, **given)
