"""Passes arrays of ml_dtypes, such as bfloat16, float8 and int4, to and from ONNX Runtime.

Its NumPy interface refuses these types, or returns their bits as integers.
"""

from __future__ import annotations

import ctypes
import math
import re
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort  # type: ignore[import-untyped, unused-ignore]
from numpy.typing import NDArray

_NOT_IN_NUMPY = re.compile(r"tensor\((bfloat16|float[468].*|u?int[24])\)")  # tensor(float8e5m2)
# ONNX packs several of these into a byte. An array of ml_dtypes has a byte for each.
_PACKED_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4_e2m1fn": 4}


def needs_ml_dtypes(ort_type: str) -> bool:
    return _NOT_IN_NUMPY.fullmatch(ort_type) is not None


def to_ort(array: NDArray[Any]) -> Any:
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), element)
    packed = array.dtype.name in _PACKED_BITS
    data = onnx.numpy_helper.from_array(array).raw_data if packed else array.tobytes()
    if data:
        ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def from_ort(value: Any) -> NDArray[Any]:
    if not needs_ml_dtypes(value.data_type()):
        return np.array(value.numpy())
    element, shape = value.element_type(), value.shape()
    array = np.empty(shape, onnx.helper.tensor_dtype_to_np_dtype(element))
    if not array.size:
        return array
    if bits := _PACKED_BITS.get(array.dtype.name):
        data = ctypes.string_at(value.data_ptr(), math.ceil(array.size * bits / 8))
        tensor = onnx.TensorProto(data_type=element, dims=shape, raw_data=data)
        return onnx.numpy_helper.to_array(tensor)
    ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
