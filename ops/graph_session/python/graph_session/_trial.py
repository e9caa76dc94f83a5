"""Runs a model on made-up inputs, to find at the start what would make every call fail."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ._signature import OPEN, Arrays, Signature

if TYPE_CHECKING:
    from ._runner import Runner

# The calls that the provider names in its error when it cannot compile or load a model.
_COMPILER_CALLS = ("aclgrph", "aclmdlLoad", "aclopCompile")
# For open axes. A good model may refuse the small ones, for example in a convolution.
_SIZES = (1, 32, 224)
_MAX_ITEMS = 1 << 26


def try_compiling(
    runner: Runner, signature: Signature, shapes: Mapping[str, Sequence[int] | None]
) -> str | None:
    """Run the model, as the provider compiles only then. Raise if it compiles for no size.

    A good model may refuse the made-up values. That is no failure, so the reason is only returned.
    """
    trials = made_up_inputs(signature, shapes)
    reason = "the shapes of its inputs are unknown"
    for feeds in trials:
        try:
            runner.run(feeds)
        except RuntimeError as error:
            reason = str(error)
        else:
            return None
        if not any(call in reason for call in _COMPILER_CALLS):
            break
    if any(call in reason for call in _COMPILER_CALLS):
        tried = [{name: list(array.shape) for name, array in one.items()} for one in trials]
        raise RuntimeError(
            f"CANN cannot compile it: {reason}\n"
            f"The input shapes were {tried}. If it needs others, give them in the config's 'inputs'"
        )
    return reason


def made_up_inputs(
    signature: Signature, shapes: Mapping[str, Sequence[int] | None], rows: int = 1
) -> list[Arrays]:
    """Return inputs of ones, for each size of the open axes that is worth trying."""
    known = {name: shape for name, shape in shapes.items() if shape is not None}
    if len(known) < len(shapes):
        return []
    batched = signature.max_batch_size > 0
    trials: list[dict[str, list[int]]] = []
    for size in _SIZES:
        trial = {name: _close(shape, size, rows, batched) for name, shape in known.items()}
        too_large = trials and sum(map(math.prod, trial.values())) > _MAX_ITEMS
        if trial not in trials and not too_large:
            trials.append(trial)
    return [_ones(signature, trial) for trial in trials]


def _close(shape: Sequence[int], size: int, rows: int, batched: bool) -> list[int]:
    closed = [size if one == OPEN else one for one in shape]
    if shape and shape[0] == OPEN and (batched or len(shape) > 1):
        closed[0] = rows
    return closed


def _ones(signature: Signature, shapes: Mapping[str, Sequence[int]]) -> Arrays:
    feeds = {}
    for name, value in signature.inputs.items():
        # Not zeros: an integer division by zero can end the process.
        one = np.array("1" if value.dtype.kind == "O" else 1, value.dtype)
        feeds[name] = np.broadcast_to(one, shapes[name])
    return feeds
