"""Gather the settings from files, the environment and flags."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import SettingsError, nearest
from . import mistakes, placeholders
from .table import (
    BACKEND_TABLE,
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
_SHELL_VARIABLE = re.compile(r"\$([A-Za-z_]\w*|\{[A-Za-z_]\w*\})")  # $HOME, ${HOME}


def load_settings(
    root: Path | None, flags: Mapping[str, object], origin: str = COMMAND_LINE
) -> Settings:
    """Merge the settings. A flag beats the environment, which beats `[tool.ops_build]`."""
    for name in flags.keys() & set(ONLY_IN_THE_FILE):
        raise SettingsError(f"{name} can be set only in pyproject.toml", where=origin)
    layers = (
        _from_tree(root / "pyproject.toml") if root else {},
        _from_environment(),
        _read(flags, TABLE, origin),
    )
    values: dict[str, Any] = {}
    defines: dict[str, str] = {}
    for layer in layers:
        values |= layer
        defines |= layer.get("defines", {})
    values["defines"] = defines
    return Settings(**values)


def load_operator_settings(folder: Path) -> OperatorSettings:
    path = folder / "op.toml"
    return _build_settings(_read(read_toml(path), OPERATOR_TABLE, path), OPERATOR_TABLE, path)


def _build_settings(
    values: dict[str, Any], table: Mapping[str, Key], path: Path
) -> OperatorSettings:
    """Make the settings of one build, and those of each SOC that has a `for` table."""
    by_soc = {}
    for soc, given in values.pop("for", {}).items():
        own = _read(given, table, path)
        for name in own.keys() & {"for", "socs", "packages"}:
            problem = f"{name} cannot be set for one SOC, as in for.{soc}"
            raise SettingsError(problem, where=path, fix="move it out of that table")
        tables = {
            name: values.get(name, {}) | own[name] for name in own if isinstance(own[name], dict)
        }
        if soc.lower() in by_soc:
            raise SettingsError(f"for.{soc} is set twice", where=path, fix="keep one spelling")
        by_soc[soc.lower()] = _operator_settings(values | own | tables, path)
    return _operator_settings(values, path)._replace(by_soc=by_soc)


def _operator_settings(values: dict[str, Any], path: Path) -> OperatorSettings:
    if "install_to" in values and not values.setdefault("install", True):
        problem = "install_to is set, but install is false"
        raise SettingsError(problem, where=path, fix="remove one of them")
    return OperatorSettings(**values)


def _from_tree(path: Path) -> dict[str, Any]:
    document = read_toml(path)
    tools = document.get("tool", {})
    table = tools.get("ops_build", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise SettingsError("[tool.ops_build] must be a table", where=path)
    mistakes.check_tables(document, path)
    values = _read(table, TABLE, path)
    if "project" in values:
        build = _read(table["project"], PROJECT_TABLE, path)
        packages = build.pop("packages", ())
        values["project"] = ProjectSettings(packages, _build_settings(build, PROJECT_TABLE, path))
    if "backend" in values:
        build = _read(table["backend"], BACKEND_TABLE, path)
        values["backend"] = _build_settings(build, BACKEND_TABLE, path)
    if "defines" in values:  # nothing fills these in later
        values["defines"] = {k: placeholders.fill(v, {}) for k, v in values["defines"].items()}
    return values


def _from_environment() -> dict[str, Any]:
    for variable in sorted(os.environ):
        _check_variable_name(variable)
    values: dict[str, Any] = {}
    for name, key in _PER_RUN.items():
        for variable in (PREFIX + name.upper(), *key.variables):
            if os.environ.get(variable):
                values |= _read({name: os.environ[variable]}, TABLE, f"${variable}")
                break
    return values


def _check_variable_name(variable: str) -> None:
    """Refuse a near miss only. The prefix is common in CI, as in OPS_BUILD_NUMBER."""
    if not variable.upper().startswith(PREFIX):
        return
    name = variable[len(PREFIX) :].lower()
    same_letters = (key for key in _PER_RUN if sorted(key) == sorted(name))
    meant = next(same_letters, None) or nearest(name, _PER_RUN, 0.8)
    if meant and variable != PREFIX + meant.upper():
        fix = f"did you mean {PREFIX}{meant.upper()}?"
        raise SettingsError(f"unknown environment variable {variable}", fix=fix)


def _read(
    given: Mapping[str, object], table: Mapping[str, Key], where: Path | str
) -> dict[str, Any]:
    """Parse the values of one source. A path in a file starts at the file."""
    if isinstance(where, Path):
        mistakes.check_headers(given, where)
    values = check(given, table, where)
    mistakes.check_placeholders(values.get("defines", {}), where, is_filled=table is not TABLE)
    for name in ("environment", "config_settings"):
        as_text = {key: str(value) for key, value in values.get(name, {}).items()}
        mistakes.check_placeholders(as_text, where, is_filled=True, noun="value of")

    start = Path.cwd()
    if isinstance(where, Path):
        start = where.parent
        values = {name: _for_the_system(name, value) for name, value in values.items()}
    for name, value in values.items():
        if isinstance(value, Path):
            values[name] = Path(os.path.normpath(start / _expanded(str(value), name, where)))
        elif name in ("python", "cann"):
            texts = [_expanded(text, name, where) for text in value]
            paths = (
                path for text in texts for path in _split(text, start, is_on_path=name == "python")
            )
            values[name] = tuple(paths)
    return values


def _expanded(path: str, name: str, where: Path | str) -> str:
    """Fill in the variables of a path in a file. Any other path has been through a shell."""
    if not isinstance(where, Path):
        return path
    if "\\" in path:
        raise SettingsError(f"{name} has a \\ in it", where=where, fix="separate folders with /")
    for variable in _SHELL_VARIABLE.findall(path):
        if not os.environ.get(variable.strip("{}")):
            problem = f"{name} uses ${variable}, which is not set"
            raise SettingsError(problem, where=where, fix="set it, or write the path out")
    return os.path.expandvars(path)


def _split(text: str, start: Path, *, is_on_path: bool) -> list[str]:
    """Split a list of paths at its commas, unless the commas are part of one path."""

    def locate(word: str) -> str:
        is_bare_name = is_on_path and "/" not in word
        return word if is_bare_name else os.path.normpath(start / os.path.expanduser(word))

    if os.path.exists(locate(text)):
        return [locate(text)]
    return [locate(word.strip()) for word in text.split(",") if word.strip()]


def _for_the_system(name: str, value: object) -> object:
    """Convert a file's value so that it can be a path or a program's argument in any locale."""
    if name == "defines" and isinstance(value, dict):  # CMake reads UTF-8, whatever the locale
        return {_as_utf8(key): _as_utf8(text) for key, text in value.items()}
    if name == "environment" and isinstance(value, dict):
        return {key: _encodable(text) for key, text in value.items()}
    if isinstance(value, Path):
        return Path(_encodable(str(value)))
    if isinstance(value, tuple) and all(isinstance(item, str) for item in value):
        return tuple(map(_encodable, value))
    if isinstance(value, str):
        return _encodable(value)
    return value


def _as_utf8(text: str) -> str:
    """Return the string that reaches the system as the UTF-8 bytes of `text`."""
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))


def _encodable(text: str) -> str:
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return _as_utf8(text)
    return text
