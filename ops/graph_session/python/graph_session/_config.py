"""A session's config, checked, with its option maps in the form that ONNX Runtime takes."""

from __future__ import annotations

import difflib
import json
import os
import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

DEFAULTS: dict[str, Any] = {
    "device": "cpu",
    "device_ids": None,
    "instance_count": 1,
    "instance_exec_blocks": 1,
    "device_exec_blocks": -1,
    "threads": None,
    "static_model": False,
    "max_batch_size": 0,
    "inputs": {},
    "global": {},
    "session": {},
    "graph": {},
    "dump_graph": False,
    "dump_data": False,
}

_SWITCH = "true|false|1|0"
# Each option of the CANN provider, and the pattern of its values.
_PROVIDER_OPTIONS = {
    "npu_mem_limit": "[0-9]+",
    "arena_extend_strategy": "kNextPowerOfTwo|kSameAsRequested",
    "enable_cann_graph": _SWITCH,
    "enable_cann_subgraph": _SWITCH,
    "dump_graphs": _SWITCH,
    "dump_om_model": _SWITCH,
    "precision_mode": (
        "force_fp16|force_fp32|allow_fp32_to_fp16|must_keep_origin_dtype|allow_mix_precision"
    ),
    "op_select_impl_mode": "high_performance|high_precision",
    "optypelist_for_implmode": ".*",
}


@dataclass(frozen=True)
class Config:
    device: str
    device_ids: list[int] | None  # None is every device
    total_slots: int
    device_exec_blocks: int
    threads: int | None  # None is ONNX Runtime's choice
    static_model: bool
    max_batch_size: int
    inputs: dict[str, list[int]]
    session_options: dict[str, str]
    provider_options: dict[str, str]
    dump_graph: bool
    dump_data: bool

    @property
    def one_batch(self) -> bool:
        return self.static_model and self.max_batch_size > 0

    @property
    def compiles_graphs(self) -> bool:
        """Whether CANN compiles whole graphs, as it does unless told to run single operators."""
        return self.device == "npu" and self.provider_options.get("enable_cann_graph") != "0"

    def slots_per_device(self, devices: int) -> int:
        if self.device_exec_blocks > 0:
            return self.device_exec_blocks
        return -(-self.total_slots // devices)


def parse_config(config: Mapping[str, Any] | str | None) -> Config:
    if isinstance(config, str):
        config = _json_object(config, "config")
    elif config is None:
        config = {}
    elif not isinstance(config, Mapping):
        raise TypeError(f"config must be a dict or JSON text, not {type(config).__name__}")
    for key in config:
        _check_known(key, DEFAULTS, "config key")
    values = {**DEFAULTS, **config}
    if values["device"] not in ("cpu", "npu"):
        raise ValueError(f"device must be 'cpu' or 'npu', not {values['device']!r}")

    shared = "global"
    if text := os.environ.get("GE_NPU_CONFIG"):
        shared = "GE_NPU_CONFIG"
        values[shared] = _json_object(text, shared)
    dropped: list[str] = []
    parsed = Config(
        device=values["device"],
        device_ids=_device_ids(values["device_ids"]),
        total_slots=_count(values, "instance_count") * _count(values, "instance_exec_blocks"),
        device_exec_blocks=_count(values, "device_exec_blocks", also=-1),
        threads=None if values["threads"] is None else _count(values, "threads"),
        static_model=_flag(values, "static_model"),
        max_batch_size=_count(values, "max_batch_size", also=0),
        inputs={name: _dims(name, dims) for name, dims in _map(values, "inputs").items()},
        session_options=_without_ge(_options(values, "session"), dropped),
        provider_options={
            "dump_graphs": "1" if _flag(values, "dump_graph") else "0",
            "dump_om_model": "0",
            **_provider_options(_options(values, shared), dropped),
            **_provider_options(_options(values, "graph"), dropped),
        },
        dump_graph=values["dump_graph"],
        dump_data=_flag(values, "dump_data"),
    )
    for reason in dropped:
        warnings.warn(f"GraphSession ignores {reason}", stacklevel=3)
    return parsed


def _json_object(text: str, source: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{source} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{source} must be a JSON object, not {text!r}")
    return value


def _check_known(key: object, known: Collection[str], kind: str) -> None:
    if key not in known:
        close = difflib.get_close_matches(str(key), known, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
        raise ValueError(f"unknown {kind} {key!r}; {hint}")


def _flag(values: Mapping[str, Any], key: str) -> bool:
    value = values[key]
    if not isinstance(value, bool):
        raise ValueError(f"{key} must be true or false, not {value!r}")
    return value


def _count(values: Mapping[str, Any], key: str, also: int | None = None) -> int:
    value = values[key]
    if type(value) is not int or (value < 1 and value != also):
        other = "" if also is None else f" or {also}"
        raise ValueError(f"{key} must be a positive integer{other}, not {value!r}")
    return value


def _map(values: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = values[key]
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise ValueError(f"{key} must map names to values, not be {value!r}")
    return value


def _are_ints(value: object, least: int) -> bool:
    return isinstance(value, (list, tuple)) and all(type(n) is int and n >= least for n in value)


def _dims(name: str, dims: Any) -> list[int]:
    if not _are_ints(dims, least=-1):
        raise ValueError(f"inputs[{name!r}] must be a list of sizes (-1 if open), not {dims!r}")
    return list(dims)


def _device_ids(value: Any) -> list[int] | None:
    if value is None:
        return None
    ids = value
    if isinstance(value, str):
        ids = [int(part) if part.strip().isdecimal() else part for part in value.split(",")]
    if not _are_ints(ids, least=0) or not ids:
        raise ValueError(f"device_ids must be like [0, 1] or '0,1', not {value!r}")
    if len(set(ids)) < len(ids):
        raise ValueError(f"device_ids names a device twice: {value!r}")
    return list(ids)


def _options(values: Mapping[str, Any], key: str) -> dict[str, str]:
    options = {}
    for name, value in _map(values, key).items():
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        try:
            text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
        except TypeError as error:
            raise ValueError(f"{key}[{name!r}] is no JSON value: {error}") from None
        options[name] = value if isinstance(value, str) else text
    return options


def _without_ge(options: dict[str, str], dropped: list[str]) -> dict[str, str]:
    for name in [name for name in options if name.startswith("ge.")]:
        del options[name]
        dropped.append(f"{name!r}: ONNX Runtime has no such option")
    return options


def _provider_options(options: dict[str, str], dropped: list[str]) -> dict[str, str]:
    mode = options.pop("ge.exec.precision_mode", None)
    if mode is not None and options.setdefault("precision_mode", mode) != mode:
        raise ValueError("precision_mode and ge.exec.precision_mode disagree; give only one")
    if options.pop("device_id", None) is not None:
        dropped.append("'device_id': device_ids chooses the devices")
    for name, value in _without_ge(options, dropped).items():
        _check_known(name, _PROVIDER_OPTIONS, "provider option")
        pattern = _PROVIDER_OPTIONS[name]
        if not re.fullmatch(pattern, value):
            raise ValueError(f"provider option {name} must match {pattern}, not {value!r}")
        if pattern == _SWITCH:
            options[name] = "1" if value in ("true", "1") else "0"
    return options
