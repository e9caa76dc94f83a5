"""Reads the text of `parameters` and `--backend-config` into keys of a GraphSession's config."""

from __future__ import annotations

import difflib
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._config import DEFAULTS

_FLAGS = {"1": True, "true": True, "0": False, "false": False}
_OPTION_MAPS = ("global", "session", "graph")
# Triton's Python back end reads these itself.
_TRITONS_OWN = ("EXECUTION_ENV_PATH", "FORCE_CPU_ONLY_INPUT_TENSORS")
# Values of GE's `ge.exec.precision_mode_v2`, by the provider's names for them.
_PRECISION_MODES = {
    "fp16": "force_fp16",
    "origin": "must_keep_origin_dtype",
    "mixed_float16": "allow_mix_precision",
}


def read_parameters(model_config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config that the user wrote. A model's parameter wins over the command line."""
    own = {key: value["string_value"] for key, value in model_config["parameters"].items()}
    config: dict[str, Any] = {}
    for texts in _backend_config(_server_arguments()), own:
        # Sorted, so that "graph.KEY" wins over the same key in "graph".
        for key, text in sorted(texts.items()):
            _set(config, key, text)
    return config


def _server_arguments() -> list[str]:
    # Triton does not pass --backend-config on to Python, but it is this process's parent.
    try:
        return os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes()).split("\0")
    except OSError as error:
        warnings.warn(f"cannot read --backend-config ({error}); use `parameters`", stacklevel=1)
        return []


def _backend_config(arguments: Sequence[str]) -> dict[str, str]:
    texts = {}
    for previous, argument in zip(arguments, arguments[1:]):
        if previous == "--backend-config":
            argument = f"{previous}={argument}"
        option, _, setting = argument.partition(",")
        key, _, text = setting.partition("=")
        # Keys with a hyphen, such as shm-default-byte-size, are the server's.
        if option == "--backend-config=npu_ge" and "-" not in key:
            texts[key] = text
    return texts


def _set(config: dict[str, Any], key: str, text: str) -> None:
    if key.startswith("ge."):
        key = f"global.{key}"
    section, _, option = key.partition(".")
    if section in _OPTION_MAPS and option:
        _set_option(config, section, option, text)
    elif key in _OPTION_MAPS:
        config.setdefault(key, {}).update(_parse(key, text))
    elif key in DEFAULTS:
        config[key] = _parse(key, text)
    elif key not in _TRITONS_OWN:
        # Huawei's back end passes over keys that it does not know, so a repository may have some.
        if close := difflib.get_close_matches(key, DEFAULTS, n=1, cutoff=0.8):
            raise ValueError(f"unknown parameter {key!r}; did you mean {close[0]!r}?")
        warnings.warn(f"the parameter {key!r} has no effect", stacklevel=1)


def _set_option(config: dict[str, Any], section: str, option: str, text: str) -> None:
    if option == "ge.exec.precision_mode_v2":
        if text not in _PRECISION_MODES:
            raise ValueError(f"{option} must be one of {list(_PRECISION_MODES)}, not {text!r}")
        option, text = "precision_mode", _PRECISION_MODES[text]
    if option in ("precision_mode", "ge.exec.precision_mode"):
        # GE takes the precision in any of the three maps. Here it belongs to the provider.
        section = "global" if section == "global" else "graph"
        option = "precision_mode"
    config.setdefault(section, {})[option] = text


def _parse(key: str, text: str) -> Any:
    """Return the value that the text spells. GraphSession checks its range."""
    default = DEFAULTS[key]
    if key in ("device", "device_ids") and not text.startswith("["):
        return text
    if isinstance(default, bool):
        return _FLAGS.get(text.lower(), text)
    try:
        value = json.loads(text)
    except json.JSONDecodeError:
        value = text
    if isinstance(default, dict) and not isinstance(value, dict):
        raise ValueError(f"the parameter {key!r} must be a JSON object, not {text!r}")
    return value
