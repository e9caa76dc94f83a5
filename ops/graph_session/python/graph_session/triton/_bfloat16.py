"""Passes bfloat16 to and from Triton, whose Python back end offers it only through DLPack.

NumPy's DLPack has no bfloat16. So the values cross as uint16, and the capsule's type is changed.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
_DLPACK_BFLOAT = 4
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    """The first fields of DLPack's tensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


def to_array(tensor: Any) -> NDArray[Any]:
    array = np.empty(tensor.shape(), BFLOAT16)
    capsule = tensor.to_dlpack()
    if array.size:
        ctypes.memmove(array.ctypes.data, _contents(capsule).data, array.nbytes)
    return array


def to_capsule(array: NDArray[Any]) -> Any:
    capsule = np.array(array, order="C").view(np.uint16).__dlpack__()
    _contents(capsule).type_code = _DLPACK_BFLOAT
    # Triton frees the values, and renames the capsule in a way that crashes NumPy's destructor.
    ctypes.pythonapi.PyCapsule_SetDestructor(ctypes.py_object(capsule), None)
    return capsule


def _contents(capsule: Any) -> _DLTensor:
    return _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
