"""The my_op operator."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from torch import Tensor
from torch import library as _library
from torch import ops as _ops

__all__ = ["my_op"]

# ops_build puts the library beside this file.
_LIBRARY = Path(__file__).parent / "libmy_op_ops.so"
_ops.load_library(str(_LIBRARY))  # type: ignore[no-untyped-call]


def my_op(x: Tensor, y: Tensor) -> Tensor:
    """Return (x - y) ** 2 for float32 tensors of one shape, on the CPU or an NPU."""
    result: Tensor = _ops.amct.my_op(x, y)
    return result


def _save_inputs(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
    x, y = ctx.saved_tensors
    grad_x = 2 * (x - y) * grad
    return grad_x, -grad_x


_library.register_autograd("amct::my_op", _backward, setup_context=_save_inputs)
