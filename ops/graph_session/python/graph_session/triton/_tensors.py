"""The `input` and `output` lists of config.pbtxt, completed from the model and checked with it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._signature import Input, Output, Signature

# By NumPy's names. Triton's Python back end cannot pass bfloat16 as an array.
_TRITON_TYPES = {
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
        sizes = tensor["reshape"]["shape"] if "reshape" in tensor else tensor["dims"]
        is_scalar = signature.inputs[name].shape == () and sizes == [1]
        dims[name] = [] if is_scalar else sizes
    return dims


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
