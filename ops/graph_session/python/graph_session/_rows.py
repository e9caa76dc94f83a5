"""Proves that a model computes each row of axis 0 from the same row of its inputs alone.

Only then can a batch run in pieces. An operator that is not listed here ends the proof.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from ._shapes import infer_shapes
from ._signature import OPEN

_ELEMENTWISE = {
    *("Abs", "Add", "And", "Cast", "Ceil", "Clip", "Cos", "Div", "Elu", "Equal", "Erf", "Exp"),
    *("Floor", "Gelu", "Greater", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Less"),
    *("Log", "Max", "Min", "Mish", "Mul", "Neg", "Not", "Or", "PRelu", "Pow", "Reciprocal", "Relu"),
    *("Round", "Selu", "Sigmoid", "Sign", "Sin", "Softplus", "Sqrt", "Sub", "Sum", "Tanh", "Where"),
}
# With one result, these treat axis 0 of their first input as a batch.
_PER_IMAGE = {
    *("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "GlobalAveragePool"),
    *("GlobalMaxPool", "InstanceNormalization", "LRN", "MaxPool"),
}
# These work along the attribute `axis`. The value is its default.
_ALONG_AXIS = {"ArgMax": 0, "ArgMin": 0, "LayerNormalization": -1, "LogSoftmax": -1, "Softmax": -1}


def rows_are_independent(
    proto: onnx.ModelProto, inputs: Mapping[str, Sequence[int] | None]
) -> bool:
    if not inputs or not all(shape and shape[0] == OPEN for shape in inputs.values()):
        return False
    proof = _Proof(proto, inputs)
    for node in proto.graph.node:
        # A subgraph can read any value, without naming it as an input.
        if any(attribute.HasField("g") for attribute in node.attribute):
            return False
        if proof.rows.isdisjoint(node.input):
            continue
        if not proof.keeps_rows(node):
            return False
        proof.rows.update(node.output)
    return all(value.name in proof.rows for value in proto.graph.output)


class _Proof:
    def __init__(self, proto: onnx.ModelProto, inputs: Mapping[str, Sequence[int] | None]) -> None:
        self.rows = set(inputs)  # the values that have one row for each row of the inputs
        self._shapes = infer_shapes(proto, inputs)
        self._weights = {tensor.name: tensor for tensor in proto.graph.initializer}

    def keeps_rows(self, node: onnx.NodeProto) -> bool:
        operands = [name for name in node.input if name]
        if node.domain or len(node.output) != 1:
            return False
        if not all(name in self._shapes for name in [*operands, *node.output]):
            return False
        kind = node.op_type
        attributes = {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
        rank = len(self._shapes[node.output[0]])
        if kind in _ELEMENTWISE:
            return all(self._broadcasts(name, rank) for name in operands)
        if kind == "Concat":
            return self.rows.issuperset(operands) and attributes["axis"] % rank != 0
        if kind == "Gather" and operands[0] not in self.rows:
            return not attributes.get("axis")
        if not self.rows.isdisjoint(operands[1:]):
            return False
        return self._first_operand_keeps_rows(kind, operands, attributes)

    def _first_operand_keeps_rows(
        self, kind: str, operands: list[str], attributes: Mapping[str, Any]
    ) -> bool:
        rank = len(self._shapes[operands[0]])
        if kind in _ALONG_AXIS:
            scales_fit = all(self._broadcasts(name, rank) for name in operands[1:])
            return scales_fit and attributes.get("axis", _ALONG_AXIS[kind]) % rank != 0
        if kind.startswith("Reduce"):
            axes = attributes.get("axes") or self._numbers(operands[1:])
            return bool(axes) and all(axis % rank != 0 for axis in axes)
        if kind == "MatMul":
            return rank > 1 and len(self._shapes[operands[1]]) <= 2
        if kind == "Gemm":
            bias_fits = all(self._broadcasts(name, rank) for name in operands[2:])
            return bias_fits and not attributes.get("transA")
        if kind == "Flatten":
            return bool(attributes.get("axis", 1) == 1)
        if kind == "Transpose":
            return bool(attributes.get("perm", [rank - 1])[0] == 0)
        if kind == "Reshape":
            return self._numbers(operands[1:])[:1] == [0] and not attributes.get("allowzero")
        return kind in _PER_IMAGE

    def _broadcasts(self, name: str, rank: int) -> bool:
        """Say whether an operand has its rows on the result's axis 0, or is alike for all rows."""
        shape = self._shapes[name]
        if name in self.rows:
            return len(shape) == rank
        return len(shape) < rank or shape[0] == 1

    def _numbers(self, names: list[str]) -> list[int]:
        """Return the values of an optional operand, if they are in the model's file."""
        tensor = self._weights.get(names[0]) if names else None
        if tensor is None or tensor.external_data:
            return []
        return list(onnx.numpy_helper.to_array(tensor).flat)
