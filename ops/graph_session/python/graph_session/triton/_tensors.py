"""The `input` and `output` lists of config.pbtxt, completed from the model and checked with it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx

from .._shapes import infer_shapes
from .._signature import OPEN, Input, Output, Signature, shapes_fit

# By NumPy's names.
_TRITON_TYPES = {
    "bfloat16": "TYPE_BF16",
    "bool": "TYPE_BOOL",
    "object": "TYPE_STRING",
    **{f"float{bits}": f"TYPE_FP{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"TYPE_INT{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"TYPE_UINT{bits}" for bits in (8, 16, 32, 64)},
}


def complete(model_config: dict[str, Any], signature: Signature) -> None:
    """Add the model's inputs and outputs that are not listed yet."""
    batched = model_config["max_batch_size"] > 0
    for kind, values in _by_kind(signature).items():
        listed = {tensor["name"] for tensor in model_config[kind]}
        for name, value in values.items():
            if name in listed:
                continue
            try:
                model_config[kind].append(_describe(kind, value, batched))
            except ValueError:
                # The model can be served without an output that the user did not list.
                if kind == "input" or not listed:
                    raise


def check(model_config: Mapping[str, Any], signature: Signature) -> None:
    """Refuse at load what would make every request fail."""
    for kind, values in _by_kind(signature).items():
        for tensor in model_config[kind]:
            name = tensor["name"]
            if name not in values:
                raise ValueError(
                    f"config.pbtxt has {kind} {name!r}, but the model's {kind}s are {list(values)}"
                )
            if values[name].dtype is None:
                continue
            actual = _triton_type(kind, values[name])
            if tensor["data_type"] != actual:
                raise ValueError(
                    f"config.pbtxt gives {kind} {name!r} {tensor['data_type']}, "
                    f"but the model has {actual}"
                )
    if missing := signature.inputs.keys() - {tensor["name"] for tensor in model_config["input"]}:
        raise ValueError(f"config.pbtxt lacks the model's inputs {sorted(missing)}")


def input_dims(model_config: Mapping[str, Any], signature: Signature) -> dict[str, list[int]]:
    """Return the sizes with which each input reaches the model, without Triton's batch axis."""
    dims = {}
    for tensor in model_config["input"]:
        name = tensor["name"]
        sizes = _sizes(tensor)
        is_scalar = signature.inputs[name].shape == () and sizes == [1]
        dims[name] = [] if is_scalar else sizes
    return dims


def check_output_dims(
    model_config: Mapping[str, Any], proto: onnx.ModelProto, signature: Signature, by_row: bool
) -> None:
    """Refuse sizes that the model cannot give for the configured inputs."""
    batch = [OPEN] if model_config["max_batch_size"] else []
    inputs = {name: batch + dims for name, dims in input_dims(model_config, signature).items()}
    for name, value in signature.inputs.items():
        if value.shape is None:
            continue
        if not shapes_fit(inputs[name], value.shape):
            return  # GraphSession refuses this input, which is the better message
        inputs[name] = list(map(max, inputs[name], value.shape))
    inferred = infer_shapes(proto, inputs)
    for tensor in model_config["output"]:
        name = tensor["name"]
        actual = _most_exact(inferred.get(name), signature.outputs[name].shape)
        if actual is None:
            continue
        # Triton has no scalars, and the results of rows that run one by one are joined.
        sent = [OPEN, *actual[1:]] if by_row else actual or [1]
        wanted = batch + _sizes(tensor) or [1]
        if not shapes_fit(wanted, sent):
            raise ValueError(
                f"config.pbtxt gives output {name!r} the shape {wanted}, but the model gives {sent}"
            )


def _most_exact(inferred: list[int] | None, declared: tuple[int, ...] | None) -> list[int] | None:
    if inferred is None:
        return None if declared is None else list(declared)
    if declared is None or not shapes_fit(inferred, declared):
        return inferred
    return list(map(max, inferred, declared))


def _sizes(tensor: Mapping[str, Any]) -> list[int]:
    return list(tensor["reshape"]["shape"] if "reshape" in tensor else tensor["dims"])


def _by_kind(signature: Signature) -> dict[str, Mapping[str, Input | Output]]:
    return {"input": signature.inputs, "output": signature.outputs}


def _describe(kind: str, value: Input | Output, batched: bool) -> dict[str, Any]:
    if value.shape is None or value.dtype is None:
        raise ValueError(f"the model gives {kind} {value.name!r} no shape; list it in config.pbtxt")
    dims = list(value.shape[1:] if batched else value.shape)
    # Triton wants at least one size.
    tensor = {"name": value.name, "data_type": _triton_type(kind, value), "dims": dims or [1]}
    if batched and not dims:
        return {**tensor, "reshape": {"shape": []}}
    return tensor


def _triton_type(kind: str, value: Input | Output) -> str:
    if str(value.dtype) not in _TRITON_TYPES:
        raise ValueError(
            f"npu_ge cannot pass {kind} {value.name!r}, which holds {value.dtype}; "
            "add a Cast to the model"
        )
    return _TRITON_TYPES[str(value.dtype)]
