"""Keeps torch.compile from dropping or reordering calls, for which the other ranks wait.

Import it after the operator's library is loaded. torch 2.7 has no public way to do any of this.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._higher_order_ops import effects

_OPERATOR = torch.ops.amct.all_to_all_quant_matmul

effects._register_effectful_op(_OPERATOR.default, effects._EffectType.ORDERED)
# torch cannot compile an ordered effect inside `checkpoint` or `cond`. This overload has the same
# kernels, and is only marked as not to be dropped.
torch.fx.node.has_side_effect(_OPERATOR._unordered)


def _is_tracing_nested_graph() -> bool:
    from torch._dynamo.symbolic_convert import InstructionTranslator

    translator: Any = InstructionTranslator.current_tx()
    return not translator.output.is_root_tracer()


# Has the compiler call the function and not trace it. `torch.compiler.assume_constant_result` does
# the same, but would load the whole compiler for every user.
_is_tracing_nested_graph._dynamo_marked_constant = True  # type: ignore[attr-defined]


def choose_overload() -> Any:
    """Return the ordered overload, except where torch.compile could not compile it."""
    if torch.compiler.is_dynamo_compiling() and _is_tracing_nested_graph():
        return _OPERATOR._unordered
    return _OPERATOR.default
