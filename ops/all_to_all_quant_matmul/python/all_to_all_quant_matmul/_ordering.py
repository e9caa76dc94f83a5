"""Keeps torch.compile from dropping or reordering calls, for which the other ranks wait.

torch 2.7 has no public way to do any of this.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._functorch import config
from torch._higher_order_ops import effects
from torch._subclasses.functional_tensor import FunctionalTensorMode


def keep_calls_in_order() -> None:
    """Make the operator an ordered effect, wherever torch can compile one."""
    operator = torch.ops.amct.all_to_all_quant_matmul
    effects._register_effectful_op(operator.default, effects._EffectType.ORDERED)
    # This overload has the same kernels, and is only marked as not to be dropped.
    torch.fx.node.has_side_effect(operator._unordered)
    torch.library.register_torch_dispatch(operator.default, FunctionalTensorMode, _trace_call)


def _trace_call(mode: Any, overload: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Choose the overload at the step where torch would turn an effect into a graph's token."""
    if _is_in_nested_graph() or _may_be_torchair(args[0].device):
        overload = overload.overloadpacket._unordered
    return mode.__torch_dispatch__(overload, types, args, kwargs)


def _is_in_nested_graph() -> bool:
    """Tell whether the call is inside `checkpoint`, `cond` or the like, which take no token."""
    enclosing = torch.fx.traceback.get_current_meta().get("source_fn_stack", [])
    return any(isinstance(target, torch._ops.HigherOrderOperator) for _, target in enclosing)


def _may_be_torchair(device: torch.device) -> bool:
    """torchair cannot convert tokens. Inductor can, and asks for them with this setting."""
    return device.type == "npu" and not config.unlift_effect_tokens
