"""Reads an ONNX file one node or weight at a time.

`onnx.load` holds the whole file beside the parsed model. That is more memory than ONNX Runtime
needs to run the model, so it would set the peak of the process.
"""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

import onnx

# A protobuf field starts with a tag: its number, then three bits that say how it is stored.
_WITH_LENGTH = 2
_GRAPH_TAG = onnx.ModelProto.GRAPH_FIELD_NUMBER << 3 | _WITH_LENGTH
_FIXED_SIZES = {1: 8, 5: 4}
_NUMBER = 0


def read_model(path: Path) -> onnx.ModelProto:
    """Return the model without its external weights. Protobuf itself parses each piece."""
    model = onnx.ModelProto()
    with path.open("rb") as file:
        _merge_fields(model, file, path.stat().st_size)
    return model


def _merge_fields(message: onnx.ModelProto | onnx.GraphProto, file: BinaryIO, end: int) -> None:
    while (start := file.tell()) < end:
        tag = _read_number(file)
        size = _read_size(file, tag)
        field_end = file.tell() + size
        if field_end > end:
            raise ValueError("the file is cut short or damaged")
        if tag == _GRAPH_TAG and isinstance(message, onnx.ModelProto):
            _merge_fields(message.graph, file, field_end)
        else:
            file.seek(start)
            message.MergeFromString(file.read(field_end - start))


def _read_size(file: BinaryIO, tag: int) -> int:
    """Return how many bytes of the field are left to read."""
    storage = tag & 0b111
    if storage == _WITH_LENGTH:
        return _read_number(file)
    if storage == _NUMBER:
        _read_number(file)
        return 0
    if storage not in _FIXED_SIZES:
        raise ValueError("it is not in protobuf's format")
    return _FIXED_SIZES[storage]


def _read_number(file: BinaryIO) -> int:
    """Read a number stored seven bits to a byte, in which the top bit means that more follow."""
    number = 0
    for shift in range(0, 64, 7):
        byte = file.read(1)
        if not byte:
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise ValueError("the file is cut short or damaged")
