"""Parse the kinds of value that settings have. Raise `ValueError` for any other value."""

import keyword
import os
import posixpath
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..errors import SettingsError
from .toml import TypedFloat

GENERATORS = ("Ninja", "Unix Makefiles")
_MOST_JOBS = 4096
_SMALLEST_USEFUL_CACHE = 1 << 20
_LONGEST_LINE_OF_DEFINES = 100_000  # shlex takes quadratic time
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) *(?:([KMGT])I?)?B?")  # 500M, 1.5 GIB
_DEFINE_NAME = re.compile(r"(?!-)[\w./+-]+(:[A-Z]+)?")  # USE_FAST_PATH, USE_FAST_PATH:BOOL
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")  # "1,B=2"
_JOINED_PAIR = re.compile(r"[,;]([A-Za-z_]\w*)(:[A-Z]+)?=")  # the ,B= of A=1,B=2
_AFTER_A_TAG = re.compile(r"v?(.+)-(\d+)-g[0-9a-f]+")  # v1.2.0-3-g1a2b3c4, from git describe
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")  # BUILD_MODE
_BUCKET_URL = re.compile(r"s3://[\w.-]+(/[^?#@\s]*)?")  # s3://bucket/prefix
_NAME_SEPARATORS = re.compile(r"[-_.]+")  # the - of amct-ops


class Kind(NamedTuple):
    expected: str
    parse: Callable[[object], object]


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError
    return value


def _switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError
    return word in ("1", "true", "yes", "on")


def _count(value: object) -> int:
    if not 1 <= (count := int(str(value))) <= _MOST_JOBS:
        raise ValueError
    return count


def _size(value: object) -> int:
    match = _SIZE.fullmatch(str(value).strip().upper())
    if not match:
        raise ValueError
    number = match[1]
    if match[0] == number and 0 < float(number) < _SMALLEST_USEFUL_CACHE:
        fix = f'add the unit, as in "{number}M" or "{number}G"'
        raise SettingsError(f"the size {number} has no unit", fix=fix)
    return int(float(number) * 1024 ** " KMGT".index(match[2] or " "))


def _texts(value: object) -> tuple[str, ...]:
    return tuple(map(_text, value if isinstance(value, list) else [value]))


def _programs(value: object) -> tuple[str, ...]:
    programs = _texts(value)
    if not any(program.strip(", ") for program in programs):
        raise ValueError
    return programs


def _names(value: object) -> tuple[str, ...]:
    texts = value if isinstance(value, list) else [value]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ValueError
    return tuple(name.strip() for text in texts for name in str(text).split(","))


def _variables(value: object) -> tuple[str, ...]:
    names = _texts(value)
    if not all(map(_VARIABLE_NAME.fullmatch, names)):
        raise ValueError
    return names


def _path(value: object) -> Path:
    return Path(os.path.expanduser(_text(value)))


def _cache_url(value: object) -> str:
    url = _text(value).strip()
    if url.startswith("file:///") or _BUCKET_URL.fullmatch(url):
        return url
    # The value is not shown, as it may hold a key.
    fix = "write s3://bucket/prefix or file:///folder; keys and the endpoint go in AWS_ variables"
    raise SettingsError("cache_url is no URL of a bucket or a folder", fix=fix)


def _generator(value: object) -> str:
    names = [name.lower() for name in GENERATORS]
    return GENERATORS[names.index(_text(value).lower())]


def _version(value: object) -> str:
    from packaging.version import Version

    if after := _AFTER_A_TAG.fullmatch(_text(value)):
        problem = f"{value} is no version: this commit comes after the tag"
        fix = f"tag this commit, or give a version such as {after[1]}.post{after[2]}"
        raise SettingsError(problem, fix=fix)
    return str(Version(_text(value)))


def _define_pairs(value: object) -> list[tuple[str, object]]:
    """List the names and values of a table, of a list of KEY=VALUE, or of one line of them."""
    if isinstance(value, dict):
        return list(value.items())
    words = _split_defines(value) if isinstance(value, str) else _texts(value)
    pairs = (word.split("=", 1) for word in words if word != "-D")
    return [(name, item) for name, item in pairs]


def _split_defines(line: str) -> list[str]:
    if len(line) > _LONGEST_LINE_OF_DEFINES:
        problem = f"defines is over the limit of {_LONGEST_LINE_OF_DEFINES:,} characters"
        raise SettingsError(problem, fix="write it as a table")
    if joined := _JOINED_PAIR.search(_QUOTED.sub("", line)):
        problem = f"{joined[1]} may be a definition, or a part of the value before it"
        raise SettingsError(problem, fix="separate definitions with spaces, or quote the value")
    return shlex.split(line)


def _defines(value: object) -> dict[str, str]:
    defines = {}
    for spelling, item in _define_pairs(value):
        name = spelling.removeprefix("-D").lstrip()  # as on CMake's command line
        if not _DEFINE_NAME.fullmatch(name):
            raise ValueError
        defines[name] = _cmake_value(item)
    return defines


def _defines_for_all(value: object) -> dict[str, str]:
    defines = _defines(value)
    if any(name.partition(":")[0] == "NPU_ARCH" for name in defines):
        raise SettingsError("NPU_ARCH cannot be defined here: it follows the SOC", fix="use --soc")
    return defines


def _environment(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or not all(map(_VARIABLE_NAME.fullmatch, value)):
        raise ValueError
    for name, item in value.items():
        if isinstance(item, bool):  # projects want 1, ON, true or TRUE
            fix = f'write the text that the build expects, as in {name} = "1"'
            raise SettingsError(f"the variable {name} cannot be true or false", fix=fix)
    return {name: _cmake_value(item) for name, item in value.items()}


def _config_settings(value: object, start: str = "") -> dict[str, str | list[str]]:
    """Join nested keys with dots, as TOML reads `cmake.define.X = 1` as tables."""
    if not isinstance(value, dict):
        raise ValueError

    def text_of(item: object) -> str:
        return str(item).lower() if isinstance(item, bool) else _cmake_value(item)

    settings: dict[str, str | list[str]] = {}
    for name, item in value.items():
        if isinstance(item, dict):
            settings |= _config_settings(item, f"{start}{name}.")
        else:
            settings[start + name] = (
                [*map(text_of, item)] if isinstance(item, list) else text_of(item)
            )
    return settings


def _tables(value: object) -> object:
    if not isinstance(value, dict) or not all(isinstance(row, dict) for row in value.values()):
        raise ValueError
    return value


def underscored(project_name: str) -> str:
    """Spell a project's name as a wheel's file name does: amct_ops for AMCT-Ops."""
    return _NAME_SEPARATORS.sub("_", project_name).lower()


def is_import_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _import_name(value: object) -> str:
    if not is_import_name(_text(value)):
        raise ValueError
    return _text(value)


def _wheel_folder(value: object) -> str:
    folder = posixpath.normpath(_text(value))
    top = folder.partition("/")[0]
    is_reserved = top.endswith((".dist-info", ".data"))
    if top in ("", "..", "~") or is_reserved or "\\" in folder or not folder.isprintable():
        raise ValueError
    return folder


def _table(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError
    return value


def _cmake_value(item: object) -> str:
    if isinstance(item, bool):
        return "ON" if item else "OFF"
    if isinstance(item, TypedFloat):
        return item.digits
    text = str(item)
    if isinstance(item, dict | list) or "\0" in text or "\n" in text:
        raise ValueError
    if not isinstance(item, str) and ":" in text:  # TOML does not keep how a time was typed
        raise SettingsError(f"a definition is read as the time {text}", fix="put it in quotes")
    return text


SWITCH = Kind("true or false", _switch)
TEXT = Kind("a string", _text)
TEXTS = Kind("a list of strings", _texts)
NAMES = Kind("a name, or a list of names", _names)
VARIABLES = Kind("a list of variable names", _variables)
PROGRAMS = Kind("a program, or a list of programs", _programs)
FOLDERS = Kind("a folder, or a list of folders", _programs)
PATH = Kind("a path", _path)
DEFINES = Kind("KEY=VALUE pairs", _defines)
DEFINES_FOR_ALL = Kind(DEFINES.expected, _defines_for_all)
ENVIRONMENT = Kind("a table of variables", _environment)
CONFIG_SETTINGS = Kind("a table of strings or lists", _config_settings)
TABLE_BY_SOC = Kind("a table for each SOC", _tables)
COMMANDS = Kind("a list of shell lines", _texts)
IMPORT_NAME = Kind("a Python identifier", _import_name)
WHEEL_FOLDER = Kind("a folder inside the wheel", _wheel_folder)
INNER_TABLE = Kind("a table", _table)
CACHE_URL = Kind("`s3://bucket/prefix` or `file:///folder`", _cache_url)
JOBS = Kind(f"a whole number from 1 to {_MOST_JOBS}", _count)
SIZE = Kind("a size such as 500M", _size)
VERSION = Kind("a version such as 1.2.0", _version)
GENERATOR = Kind("Ninja or Unix Makefiles", _generator)
