"""A model's inputs and outputs, and the checks of what callers pass for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import onnx
from numpy.typing import NDArray

OPEN = -1  # the size of an axis that may have any size
Arrays = dict[str, NDArray[Any]]


class TensorLike(Protocol):
    """amct_ops.tensor.Tensor, which a wheel may be built without."""

    @property
    def tensor_desc(self) -> Any: ...
    @property
    def device(self) -> str: ...
    def numpy(self, copy: bool = False) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Output:
    name: str
    dtype: np.dtype[Any] | None  # None if the model does not say
    shape: tuple[int, ...] | None  # None if even the rank is open


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...] | None  # None if even the rank is open

    def check(self, value: Any) -> NDArray[Any]:
        array = value if isinstance(value, np.ndarray) else self._from_tensor(value)
        if self.dtype.kind == "O" and array.dtype.kind in "OSU":
            array = self._as_text(array)
        if array.dtype != self.dtype:
            wanted = "strings" if self.dtype.kind == "O" else self.dtype
            raise ValueError(f"input {self.name!r} must hold {wanted}, not {array.dtype}")
        if self.shape is not None and not shapes_fit(self.shape, array.shape):
            raise ValueError(
                f"input {self.name!r} must have shape {list(self.shape)}, not {list(array.shape)}"
            )
        return array

    def _from_tensor(self, tensor: Any) -> NDArray[Any]:
        if not hasattr(tensor, "tensor_desc"):
            raise TypeError(
                f"input {self.name!r} must be an ndarray or a Tensor, not {type(tensor).__name__}"
            )
        kind = tensor.tensor_desc.dtype.name
        array: NDArray[Any] = tensor.numpy(copy=kind == "DT_STRING" or tensor.device != "cpu")
        if kind == "DT_BF16":
            return array.astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
        return array

    def _as_text(self, array: NDArray[Any]) -> NDArray[Any]:
        # ONNX Runtime reads past the items of an S array, and takes the repr of any other object.
        try:
            items = [item if isinstance(item, str) else str(item, "utf-8") for item in array.flat]
        except (TypeError, UnicodeDecodeError) as error:
            raise ValueError(f"input {self.name!r} must hold UTF-8 strings: {error}") from None
        return np.array(items, dtype=object).reshape(array.shape)


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, Input]
    outputs: dict[str, Output]
    max_batch_size: int

    def check(self, given: Mapping[str, object]) -> dict[str, NDArray[Any]]:
        """Return the arrays to feed, or say what is wrong with them."""
        if not isinstance(given, Mapping):
            raise TypeError(f"inputs must be a dict of name to array, not {type(given).__name__}")
        if given.keys() != self.inputs.keys():
            raise ValueError(f"the model's inputs are {list(self.inputs)}, not {list(given)}")
        feeds = {name: self.inputs[name].check(value) for name, value in given.items()}
        if self.max_batch_size and feeds:
            sizes = {name: len(array) if array.ndim else 0 for name, array in feeds.items()}
            if not 1 <= min(sizes.values()) == max(sizes.values()) <= self.max_batch_size:
                raise ValueError(
                    f"inputs must share a batch size from 1 to {self.max_batch_size}, not {sizes}"
                )
        return feeds


def shapes_fit(shape: Sequence[int], other: Sequence[int]) -> bool:
    return len(shape) == len(other) and all(a == b or OPEN in (a, b) for a, b in zip(shape, other))
