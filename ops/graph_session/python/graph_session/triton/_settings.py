"""Makes the GraphSession config of each slot of one Triton model instance."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import Any

import onnx

from .._config import parse_config
from .._rows import rows_are_independent
from .._runtime import list_devices
from .._signature import OPEN, Signature
from ._parameters import read_parameters
from ._tensors import input_dims

_NO_LIMIT = 2**31 - 1
_SLOT_KEYS = ("instance_count", "instance_exec_blocks", "device_exec_blocks")


def slot_configs(
    model_config: Mapping[str, Any], proto: onnx.ModelProto, signature: Signature, instance: str
) -> list[dict[str, Any]]:
    """Return a config with one slot on one device, for each slot of the instance."""
    maximum = model_config["max_batch_size"]
    config = {
        "device": "npu",
        "max_batch_size": maximum,
        "inputs": input_dims(model_config, signature),
        **read_parameters(model_config),
    }
    checked = parse_config(config)
    if checked.max_batch_size != maximum:
        raise ValueError("max_batch_size is a field of config.pbtxt; remove the parameter")
    if checked.static_model and not maximum and _only_axis_0_is_open(checked.inputs, signature):
        config.update(_settle_axis_0(proto, checked.inputs))

    position, instances = _position(model_config, instance)
    slots = _all_slots(config, instances)
    if checked.device == "cpu" and len(slots) > 1:
        config.setdefault("threads", max(1, len(os.sched_getaffinity(0)) // len(slots)))
    shared = {key: value for key, value in config.items() if key not in _SLOT_KEYS}
    return [{**shared, "device_ids": [device]} for device in slots[position::instances]]


def _only_axis_0_is_open(inputs: Mapping[str, list[int]], signature: Signature) -> bool:
    """Say whether the config has sizes such as `dims: [-1, 3, 224, 224]`."""
    shapes = [
        list(map(max, dims, signature.inputs[name].shape or dims))
        for name, dims in inputs.items()
        if name in signature.inputs
    ]
    is_open = any(shape[:1] == [OPEN] for shape in shapes)
    return is_open and all(OPEN not in shape[1:] for shape in shapes)


def _settle_axis_0(proto: onnx.ModelProto, inputs: Mapping[str, list[int]]) -> dict[str, Any]:
    """Choose the shape mode for an open axis 0 that nobody has called a batch."""
    if rows_are_independent(proto, inputs):
        rows = {name: dims[1:] for name, dims in inputs.items()}
        return {"max_batch_size": _NO_LIMIT, "inputs": rows}
    warnings.warn(
        "static_model has no effect: axis 0 is open, and its rows may depend on each other. "
        "If it is a batch, set max_batch_size",
        stacklevel=1,
    )
    return {"static_model": False}


def _position(model_config: Mapping[str, Any], instance: str) -> tuple[int, int]:
    """Return the instance's number among the model's instances, and how many they are."""
    groups = model_config["instance_group"]
    names = [f"{group['name']}_{index}" for group in groups for index in range(group["count"])]
    if instance in names:
        return names.index(instance), len(names)
    # If only instance_group changed, Triton adds instances, and gives them the config from before.
    group_name, _, index = instance.rpartition("_")
    others = sum(group["count"] for group in groups if group["name"] != group_name)
    position = others + int(index)
    return position, position + 1


def _all_slots(config: Mapping[str, Any], instances: int) -> list[int]:
    """Return the device of each slot of the model. Each device and instance has at least one."""
    checked = parse_config({"instance_count": instances, **config})
    devices = list_devices(checked)
    count = max(len(devices), instances)
    if any(key in config for key in _SLOT_KEYS):
        count = len(devices) * checked.slots_per_device(len(devices))
    if count < instances:
        warnings.warn(
            f"the parameters ask for {count} slot(s), but each of {instances} instances needs one",
            stacklevel=1,
        )
    return [devices[slot % len(devices)] for slot in range(max(count, instances))]
