"""The shapes of a model's values, as declared and as inferred."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import onnx

from ._signature import OPEN

_SMALL = 64  # items; inference reads the values of shapes and axes, and not those of weights


def declared_shape(value: onnx.ValueInfoProto) -> list[int] | None:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        max(axis.dim_value, OPEN) if axis.HasField("dim_value") else OPEN
        for axis in tensor.shape.dim
    ]


def infer_shapes(
    proto: onnx.ModelProto, inputs: Mapping[str, Sequence[int] | None]
) -> dict[str, list[int]]:
    """Return the shape of each value whose rank follows from these shapes of the inputs."""
    skeleton = _skeleton(proto, inputs)
    try:
        graph = onnx.shape_inference.infer_shapes(skeleton, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        graph = skeleton.graph
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for value in [*graph.input, *graph.value_info]:
        if (shape := declared_shape(value)) is not None:
            shapes[value.name] = shape
    return shapes


def _skeleton(
    proto: onnx.ModelProto, inputs: Mapping[str, Sequence[int] | None]
) -> onnx.ModelProto:
    """Copy the model without its weights, and without the shapes that it claims for its results."""
    describe = onnx.helper.make_tensor_value_info
    skeleton = onnx.ModelProto(
        ir_version=max(proto.ir_version, 4),  # before 4, each weight had to be an input too
        opset_import=proto.opset_import,
        functions=proto.functions,
    )
    graph = skeleton.graph
    graph.node.extend(proto.graph.node)
    for value in proto.graph.input:
        if value.name in inputs:
            shape = inputs[value.name]
            sizes = None if shape is None else [None if size == OPEN else size for size in shape]
            graph.input.append(describe(value.name, value.type.tensor_type.elem_type, sizes))
    for tensor in proto.graph.initializer:
        if math.prod(tensor.dims) <= _SMALL and not tensor.external_data:
            graph.initializer.append(tensor)
        else:
            graph.input.append(describe(tensor.name, tensor.data_type, tensor.dims))
    return skeleton
