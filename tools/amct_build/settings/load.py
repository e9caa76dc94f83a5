"""Gather the settings from files, the environment and flags."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import SettingsError, Warn, closest, nearest
from . import mistakes
from .table import (
    ONLY_IN_THE_FILE,
    OPERATOR_TABLE,
    PROJECT_TABLE,
    TABLE,
    Key,
    OperatorSettings,
    ProjectSettings,
    Settings,
    check,
)
from .toml import read_toml

PREFIX = "OPS_BUILD_"
COMMAND_LINE = "the command line"
_PER_RUN = {name: key for name, key in TABLE.items() if name not in ONLY_IN_THE_FILE}


def _ignore(warning: SettingsError) -> None:
    pass


def load_settings(
    root: Path | None,
    flags: Mapping[str, object],
    origin: str = COMMAND_LINE,
    warn: Warn = _ignore,
) -> Settings:
    """A flag beats the environment, which beats the tree's `[tool.ops_build]`."""
    for name in flags.keys() & set(ONLY_IN_THE_FILE):
        raise SettingsError(f"{name} can be set only in pyproject.toml", where=origin)
    layers = (
        _from_tree(root / "pyproject.toml", warn) if root else {},
        _from_environment(warn),
        _read(flags, TABLE, origin, warn),
    )
    values: dict[str, Any] = {}
    defines: dict[str, str] = {}
    for layer in layers:
        values |= layer
        defines |= layer.get("defines", {})
    values["defines"] = defines
    return Settings(**values)


def load_operator_settings(folder: Path, warn: Warn = _ignore) -> OperatorSettings:
    path = folder / "op.toml"
    return OperatorSettings(**_read(read_toml(path), OPERATOR_TABLE, path, warn))


def _from_tree(path: Path, warn: Warn) -> dict[str, Any]:
    document = read_toml(path)
    tools = document.get("tool", {})
    table = tools.get("ops_build", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise SettingsError("[tool.ops_build] must be a table", where=path)
    for name in tools:
        if name != "ops_build" and closest(name.lower(), ["ops_build"], 0.85):
            raise SettingsError(f"unknown table [tool.{name}]", where=path, fix="[tool.ops_build]")
    for warning in mistakes.outside_the_table(document, path):
        warn(warning)
    values = _read(table, TABLE, path, warn)
    if "project" in values:
        build = _read(table["project"], PROJECT_TABLE, path, warn)
        values["project"] = ProjectSettings(build.pop("packages", ()), OperatorSettings(**build))
    else:
        for warning in mistakes.in_the_name(document, values.get("package"), path):
            warn(warning)
    return values


def _from_environment(warn: Warn) -> dict[str, Any]:
    for variable in sorted(os.environ):
        _check_variable_name(variable, warn)
    values: dict[str, Any] = {}
    for name, key in _PER_RUN.items():
        for variable in (PREFIX + name.upper(), *key.variables):
            if os.environ.get(variable):
                values |= _read({name: os.environ[variable]}, TABLE, f"${variable}", warn)
                break
    return values


def _check_variable_name(variable: str, warn: Warn) -> None:
    """The prefix is common in CI (OPS_BUILD_NUMBER), so only a near miss is reported."""
    if not variable.upper().startswith(PREFIX):
        return
    name = variable[len(PREFIX) :].lower()
    if variable.startswith(PREFIX) and name not in TABLE and (near := closest(name, _PER_RUN, 0.8)):
        fix = f"did you mean {PREFIX}{near.upper()}?"
        raise SettingsError(f"unknown environment variable {variable}", fix=fix)
    near = nearest(name, _PER_RUN)
    if near and variable != PREFIX + near.upper():
        fix = f"did you mean {PREFIX}{near.upper()}?"
        warn(SettingsError(f"the environment variable {variable} is not read", fix=fix))


def _read(
    given: Mapping[str, object], table: Mapping[str, Key], where: Path | str, warn: Warn
) -> dict[str, Any]:
    """The values of one source. A path in a file starts at the file."""
    if isinstance(where, Path):
        for warning in mistakes.below_the_defines_header(given, where):
            warn(warning)
    values = check(given, table, where)
    for warning in mistakes.in_values(given, table, where):
        warn(warning)

    start = Path.cwd()
    if isinstance(where, Path):
        start = where.parent
        values = {name: _for_the_system(name, value) for name, value in values.items()}
    for name, value in values.items():
        if isinstance(value, Path):
            values[name] = Path(os.path.normpath(start / value))
        elif name == "python":
            values[name] = tuple(path for text in value for path in _programs(text, start))
    return values


def _programs(text: str, start: Path) -> list[str]:
    """The programs in a list with commas, unless the commas are part of one path."""

    def locate(word: str) -> str:
        return os.path.normpath(start / os.path.expanduser(word)) if "/" in word else word

    if os.path.exists(locate(text)):
        return [locate(text)]
    return [locate(word.strip()) for word in text.split(",") if word.strip()]


def _for_the_system(name: str, value: object) -> object:
    """A file's value, in a form that can be a path or a program's argument in any locale."""
    if name == "defines" and isinstance(value, dict):  # CMake reads UTF-8, whatever the locale
        return {_as_utf8(key): _as_utf8(text) for key, text in value.items()}
    if isinstance(value, Path):
        return Path(_encodable(str(value)))
    if isinstance(value, tuple) and all(isinstance(item, str) for item in value):
        return tuple(map(_encodable, value))
    if isinstance(value, str):
        return _encodable(value)
    return value


def _as_utf8(text: str) -> str:
    """The string that reaches the system as the UTF-8 bytes of `text`."""
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))


def _encodable(text: str) -> str:
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return _as_utf8(text)
    return text
