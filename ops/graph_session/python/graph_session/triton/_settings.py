"""Makes the GraphSession config of one Triton model instance."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import Any

from .._config import parse_config
from .._runtime import list_devices
from .._signature import OPEN, Signature
from ._parameters import read_parameters
from ._tensors import input_dims

_NO_LIMIT = 2**31 - 1
_SLOT_KEYS = ("instance_count", "instance_exec_blocks", "device_exec_blocks")


def session_config(
    model_config: Mapping[str, Any], signature: Signature, instance: str
) -> dict[str, Any]:
    config = {
        "device": "npu",
        "max_batch_size": model_config["max_batch_size"],
        "inputs": input_dims(model_config, signature),
        **read_parameters(model_config),
    }
    checked = parse_config(config)
    if checked.static_model and not checked.max_batch_size and _has_open_batch(config, signature):
        config["max_batch_size"] = _NO_LIMIT
        config["inputs"] = {name: dims[1:] for name, dims in checked.inputs.items()}

    # Triton gives each instance a process, and one batch at a time. A second slot would be idle.
    for key in _SLOT_KEYS:
        if config.pop(key, None) is not None:
            warnings.warn(f"{key} has no effect; set the count of instance_group", stacklevel=1)
    instances = _instance_names(model_config)
    devices = list_devices(checked)
    first = instances.index(instance) % len(devices)
    config["device_ids"] = devices[first :: len(instances)]
    if checked.device == "cpu" and len(instances) > 1:
        config.setdefault("threads", max(1, len(os.sched_getaffinity(0)) // len(instances)))
    return config


def _has_open_batch(config: Mapping[str, Any], signature: Signature) -> bool:
    """Whether axis 0 is a batch without a maximum, as in `dims: [-1, 3, 224, 224]`."""
    inputs = list(config["inputs"].values())
    outputs = [value.shape for value in signature.outputs.values() if value.shape is not None]
    # Vectors alone, or an output without that axis, suggest that the rows depend on each other.
    if all(len(dims) < 2 for dims in inputs):
        return False
    return all(list(dims[:1]) == [OPEN] for dims in [*inputs, *outputs])


def _instance_names(model_config: Mapping[str, Any]) -> list[str]:
    groups = model_config["instance_group"]
    return [f"{group['name']}_{index}" for group in groups for index in range(group["count"])]
