"""A session's config, checked, with its option maps in the form that ONNX Runtime takes."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._options import COMPILER_DEFAULTS, Options, check_known, sort_options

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

    @property
    def compiles_each_shape(self) -> bool:
        return self.compiles_graphs and not self.static_model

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
        check_known(key, DEFAULTS, "config key")
    values = {**DEFAULTS, **config}
    if values["device"] not in ("cpu", "npu"):
        raise ValueError(f"device must be 'cpu' or 'npu', not {values['device']!r}")

    options = _merge_options(values)
    parsed = Config(
        device=values["device"],
        device_ids=_device_ids(values["device_ids"]),
        total_slots=_count(values, "instance_count") * _count(values, "instance_exec_blocks"),
        device_exec_blocks=_count(values, "device_exec_blocks", also=-1),
        threads=None if values["threads"] is None else _count(values, "threads"),
        static_model=_flag(values, "static_model"),
        max_batch_size=_count(values, "max_batch_size", also=0),
        inputs={name: _dims(name, dims) for name, dims in _map(values, "inputs").items()},
        session_options=options.session,
        provider_options={
            "dump_graphs": "1" if _flag(values, "dump_graph") else "0",
            **options.provider,
        },
        dump_graph=values["dump_graph"],
        dump_data=_flag(values, "dump_data"),
    )
    chosen = sorted(COMPILER_DEFAULTS.keys() & options.provider)
    if chosen and parsed.device == "npu" and not parsed.compiles_graphs:
        raise ValueError(f"CANN does not get {chosen} when enable_cann_graph is false; remove one")
    for warning in options.warnings:
        warnings.warn(f"GraphSession {warning}", stacklevel=3)
    return parsed


def _merge_options(values: Mapping[str, Any]) -> Options:
    """Merge the option maps. `graph` wins over `session`, and that over `global`."""
    maps = [sort_options(key, _map(values, key)) for key in ("global", "session", "graph")]
    written = maps[0].provider
    if text := os.environ.get("GE_NPU_CONFIG"):
        maps[0] = sort_options("GE_NPU_CONFIG", _json_object(text, "GE_NPU_CONFIG"))
    merged = Options()
    for options in maps:
        merged.provider.update(options.provider)
        merged.session.update(options.session)
        merged.warnings.extend(options.warnings)
    if lost := sorted((COMPILER_DEFAULTS.keys() & written) - merged.provider.keys()):
        raise ValueError(
            f"GE_NPU_CONFIG replaces 'global', so {lost} would be lost; move it to 'graph'"
        )
    return merged


def _json_object(text: str, source: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{source} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{source} must be a JSON object, not {text!r}")
    return value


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
