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
from .._options import provider_name, refuse_unless_harmless, session_name

_FLAGS = {"1": True, "true": True, "0": False, "false": False}
_OPTION_MAPS = ("global", "session", "graph")
# Triton's Python back end reads these itself.
_TRITONS_OWN = ("EXECUTION_ENV_PATH", "FORCE_CPU_ONLY_INPUT_TENSORS")


def read_parameters(model_config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config that the user wrote. A model's parameter wins over the command line."""
    own = {key: value["string_value"] for key, value in model_config["parameters"].items()}
    config = _read(_backend_config(_server_arguments()))
    overrides = _read(own)
    # The model may set an option in another map, or by another name.
    replaced = {_meaning(key) for section in _OPTION_MAPS for key in overrides[section]}
    for section in _OPTION_MAPS:
        kept = {key: text for key, text in config[section].items() if _meaning(key) not in replaced}
        overrides[section] = {**kept, **overrides[section]}
    return {key: value for key, value in {**config, **overrides}.items() if value != {}}


def _read(texts: Mapping[str, str]) -> dict[str, Any]:
    config: dict[str, Any] = {section: {} for section in _OPTION_MAPS}
    # Sorted, so that "graph.KEY" wins over the same key in "graph".
    for key, text in sorted(texts.items()):
        _set(config, key, text)
    return config


def _meaning(option: str) -> str:
    return provider_name(option) or session_name(option) or option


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
    section, _, option = key.partition(".")
    if key.startswith("ge.") or provider_name(key):
        config["global"][key] = text
    elif session_name(key):
        config["session"][key] = text
    elif section == "session" and option and "." not in option and not provider_name(option):
        config["session"][key] = text  # the names of most session entries start with "session."
    elif section in _OPTION_MAPS and option:
        config[section][option] = text
    elif key in _OPTION_MAPS:
        config[key].update(_parse(key, text))
    elif key in DEFAULTS:
        config[key] = _parse(key, text)
    elif key not in _TRITONS_OWN:
        # Huawei's back end passes over keys that it does not know, so a repository may have some.
        if close := difflib.get_close_matches(key, DEFAULTS, n=1, cutoff=0.8):
            raise ValueError(f"unknown parameter {key!r}; did you mean {close[0]!r}?")
        refuse_unless_harmless(key)
        warnings.warn(f"the parameter {key!r} has no effect", stacklevel=1)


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
