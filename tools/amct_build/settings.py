"""Every setting, checked from one table wherever it comes from."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .errors import SettingsError, nearest
from .socs import SOCS, Soc
from .toml import read_toml

PREFIX = "OPS_BUILD_"
COMMAND_LINE = "the command line"
GENERATORS = ("Ninja", "Unix Makefiles")
_MOST_JOBS = 4096


class Settings(NamedTuple):
    soc: tuple[str, ...] = ("ascend910b",)
    jobs: int | None = None
    defines: Mapping[str, str] = {}
    out: Path | None = None
    python: str | None = None
    label_soc: bool = False
    wheel_version: str | None = None
    debug: bool = False
    keep_going: bool = False
    cache_dir: Path | None = None
    cache_size: int = 5 << 30
    ccache: bool = True
    socs: tuple[Soc, ...] = SOCS


class OperatorSettings(NamedTuple):
    socs: tuple[str, ...] | None = None
    needs: tuple[str, ...] = ()
    defines: Mapping[str, str] = {}
    source: Path | None = None
    generator: str | None = None
    targets: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    cache: bool = True
    install: bool = False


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
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([KMGT])I?)?B?", str(value).strip().upper())
    if not match:
        raise ValueError
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def _texts(value: object) -> tuple[str, ...]:
    return tuple(map(_text, value if isinstance(value, list) else [value]))


def _names(value: object) -> tuple[str, ...]:
    text = ",".join(_texts(value)) if isinstance(value, list) and value else value
    if not isinstance(text, str):
        raise ValueError
    return tuple(name.strip() for name in text.split(","))


def _path(value: object) -> Path:
    return Path(os.path.expanduser(_text(value)))


def _generator(value: object) -> str:
    return GENERATORS[GENERATORS.index(_text(value))]


def _version(value: object) -> str:
    from packaging.version import Version

    return str(Version(_text(value)))


def _defines(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        pairs = shlex.split(value) if isinstance(value, str) else _texts(value)
        value = dict(pair.split("=", 1) for pair in pairs)
    defines = {}
    for name, item in value.items():
        if not re.fullmatch(r"[\w./+-]+(:[A-Z]+)?", name) or isinstance(item, dict | list):
            raise ValueError
        if name.partition(":")[0] == "NPU_ARCH":
            raise SettingsError("NPU_ARCH cannot be defined: it follows the SOC", fix="use --soc")
        defines[name] = ("ON" if item else "OFF") if isinstance(item, bool) else str(item)
        if re.search("[\0\n]", defines[name]):
            raise ValueError
    return defines


def _socs(value: object) -> tuple[Soc, ...]:
    if not isinstance(value, list) or not all(isinstance(row, dict) for row in value):
        raise ValueError
    socs = list(SOCS)
    for row in value:
        fields = check(row, SOC_TABLE, "[[tool.ops_build.socs]]")
        name = fields.get("name", "").lower()
        if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name) or "arch" not in fields:
            raise ValueError
        if name in ("all", "auto", *(soc.name for soc in socs)):
            raise SettingsError(f"the SOC name {name} is taken", fix="give the new SOC another")
        socs.insert(
            -1, Soc(name, fields["arch"], "", tuple(map(str.lower, fields.get("chips", ()))))
        )
    return tuple(socs)


class Kind(NamedTuple):
    expected: str
    parse: Callable[[object], object]


SWITCH = Kind("true or false", _switch)
TEXT = Kind("a string", _text)
TEXTS = Kind("a list of strings", _texts)
NAMES = Kind("a name, or a list of names", _names)
PATH = Kind("a path", _path)
DEFINES = Kind("KEY=VALUE pairs", _defines)


class Key(NamedTuple):
    kind: Kind
    meaning: str
    variables: tuple[str, ...] = ()  # other tools' variables, which yield to our own


TABLE = {
    "soc": Key(NAMES, "SOCs to build for, or `all` or `auto`. Default: `ascend910b`."),
    "jobs": Key(
        Kind(f"a whole number from 1 to {_MOST_JOBS}", _count),
        "Most compilers at once, over all operators. Default: what cores and memory allow.",
        ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"),
    ),
    "defines": Key(DEFINES, "CMake definitions for every operator."),
    "out": Key(PATH, "Folder for the wheel. Default: `dist/`."),
    "python": Key(TEXT, "Interpreter to build for. Default: the active environment's."),
    "label_soc": Key(SWITCH, "Add the SOCs to the version, as in `1.0.0+ascend950`."),
    "wheel_version": Key(Kind("a version such as 1.2.0", _version), "Replace the version."),
    "debug": Key(SWITCH, "Build with debug information and no optimisation."),
    "keep_going": Key(SWITCH, "Go on after a failure, and report every failing operator."),
    "cache_dir": Key(PATH, "Folder of cached results. Default: `$XDG_CACHE_HOME/ops_build`."),
    "cache_size": Key(Kind("a size such as 500M", _size), "Bound on the cache. Default: `5G`."),
    "ccache": Key(SWITCH, "Use ccache for C and C++ if it is installed. Default: true."),
    "socs": Key(Kind("tables with a name and an arch", _socs), "Further SOCs."),
}

SOC_TABLE = {
    "name": Key(TEXT, "What `--soc` calls it: lower-case letters, digits and `_`."),
    "arch": Key(TEXT, "Its `NPU_ARCH`."),
    "chips": Key(TEXTS, "Chip names that mean it. A final `*` stands for any ending."),
}

OPERATOR_TABLE = {
    "socs": Key(NAMES, "The only SOCs that it is for. It is skipped on the others."),
    "needs": Key(TEXTS, "Operators that it imports, which are built and shipped with it."),
    "defines": Key(DEFINES, "CMake definitions. `{soc}`, `{npu_arch}` and `{cann}` are filled in."),
    "source": Key(PATH, "A vendor project's CMake root, from the operator's folder."),
    "generator": Key(Kind("Ninja or Unix Makefiles", _generator), "The CMake generator to use."),
    "targets": Key(TEXTS, "CMake targets to build, in order. Default: `all`."),
    "inputs": Key(TEXTS, "Further files, folders or patterns that its build reads."),
    "cache": Key(SWITCH, "False: build it afresh every time."),
    "install": Key(SWITCH, "True: what `cmake --install` installs goes into its package."),
}


def check(
    given: Mapping[str, object], table: Mapping[str, Key], where: Path | str
) -> dict[str, Any]:
    """Parse the values in `given` by their rows of `table`. A path in a file starts at the file."""
    values = {}
    for spelling, raw in given.items():
        name = spelling.replace("-", "_")
        if name not in table:
            fix = f"did you mean {nearest(name, table)}?"
            raise SettingsError(f"unknown setting {spelling!r}", where=where, fix=fix)
        if name in values:
            raise SettingsError(f"{name} is set twice", where=where, fix="keep one spelling")
        try:
            value = table[name].kind.parse(raw)
        except SettingsError as error:
            error.where = where
            raise
        except ValueError:
            problem = f"{spelling} must be {table[name].kind.expected}, not {raw!r:.80}"
            raise SettingsError(problem, where=where) from None
        start = where.parent if isinstance(where, Path) else Path.cwd()
        if isinstance(value, Path):
            value = Path(os.path.normpath(start / value))
        elif name == "python" and "/" in str(value):
            value = os.path.normpath(start / _path(value))
        values[name] = value
    return values


def load_settings(
    root: Path | None, flags: Mapping[str, object], origin: str = COMMAND_LINE
) -> Settings:
    """A flag beats the environment, which beats the tree's `[tool.ops_build]`."""
    layers: Sequence[dict[str, Any]] = (
        _from_tree(root / "pyproject.toml") if root else {},
        _from_environment(),
        check(flags, TABLE, origin),
    )
    values = {name: value for layer in layers for name, value in layer.items()}
    values["defines"] = {k: v for layer in layers for k, v in layer.get("defines", {}).items()}
    return Settings(**values)


def load_operator_settings(folder: Path) -> OperatorSettings:
    path = folder / "op.toml"
    return OperatorSettings(**check(read_toml(path), OPERATOR_TABLE, path))


def _from_tree(path: Path) -> dict[str, Any]:
    tools = read_toml(path).get("tool", {})
    table = tools.get("ops_build", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise SettingsError("[tool.ops_build] must be a table", where=path)
    for name in tools:
        if name != "ops_build" and nearest(name.lower(), ["ops_build"], 0.85):
            raise SettingsError(f"unknown table [tool.{name}]", where=path, fix="[tool.ops_build]")
    return check(table, TABLE, path)


def _from_environment() -> dict[str, Any]:
    for variable in os.environ:
        name = variable.removeprefix(PREFIX).lower()
        # The prefix is common in CI (OPS_BUILD_NUMBER), so only a near miss is an error.
        if (
            variable.startswith(PREFIX)
            and name not in TABLE
            and (near := nearest(name, TABLE, 0.8))
        ):
            fix = f"did you mean {PREFIX}{near.upper()}?"
            raise SettingsError(f"unknown environment variable {variable}", fix=fix)
    values: dict[str, Any] = {}
    for name, key in TABLE.items():
        for variable in (PREFIX + name.upper(), *key.variables):
            if os.environ.get(variable):
                values |= check({name: os.environ[variable]}, TABLE, f"${variable}")
                break
    return values


def as_markdown(table: Mapping[str, Key]) -> str:
    """A table as docs/settings.md has it."""
    rows = [f"| `{name}` | {key.kind.expected} | {key.meaning} |\n" for name, key in table.items()]
    return "".join(["| Key | Value | Meaning |\n|---|---|---|\n", *rows])
