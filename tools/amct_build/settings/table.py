"""List the keys that there are, and check given values against them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import SettingsError, nearest, suggestion
from ..socs import SOCS, Soc
from .values import (
    CACHE_URL,
    COMMANDS,
    CONFIG_SETTINGS,
    DEFINES,
    DEFINES_FOR_ALL,
    ENVIRONMENT,
    FOLDERS,
    GENERATOR,
    IMPORT_NAME,
    INNER_TABLE,
    JOBS,
    NAMES,
    PATH,
    PROGRAMS,
    SIZE,
    SWITCH,
    TABLE_BY_SOC,
    TEXT,
    TEXTS,
    VARIABLES,
    VERSION,
    WHEEL_FOLDER,
    Kind,
)

_SOC_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")  # ascend910_93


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
    env: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    install_to: str | None = None
    exclude: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    preset: str | None = None
    environment: Mapping[str, str] = {}
    config_settings: Mapping[str, str | list[str]] = {}  # only for a project's own back end
    by_soc: Mapping[str, "OperatorSettings"] = {}  # with each `for.<soc>` table merged in


class ProjectSettings(NamedTuple):
    packages: tuple[str, ...]
    build: OperatorSettings


class Settings(NamedTuple):
    soc: tuple[str, ...] = ()  # `find_socs` has the default
    jobs: int | None = None
    defines: Mapping[str, str] = {}
    out: Path | None = None
    python: tuple[str, ...] = ()
    cann: tuple[str, ...] = ()  # the toolkits' folders
    label_soc: bool | None = None  # None: only a wheel for the CPU alone gets a label
    wheel_version: str | None = None
    portable: bool = False
    strip: bool = False
    debug: bool = False
    keep_going: bool = False
    cache_dir: Path | None = None
    cache_size: int = 5 << 30
    cache_url: str = ""
    cache_upload: bool = True
    ccache: bool = True
    precompile: bool = True
    allow: tuple[str, ...] = ()
    socs: tuple[Soc, ...] = SOCS
    package: str | None = None
    project: ProjectSettings | None = None
    backend: OperatorSettings | None = None
    keeps_version: bool = False  # no key: the front end has been promised a version with no label
    sanitizer: str = ""  # no key: only `ops_build test` takes one
    is_for_tests: bool = False  # no key: `ops_build test` sets it

    @property
    def is_for_release(self) -> bool:
        """Tell whether the wheel goes where users take it from, and not into build/."""
        return bool(self.out) or not self.is_for_tests


def _socs(value: object) -> tuple[Soc, ...]:
    if not isinstance(value, list) or not all(isinstance(row, dict) for row in value):
        raise ValueError
    socs = [soc for soc in SOCS if soc.is_in_all]
    taken = ["all", "auto", "cpu", *(soc.name for soc in socs)]
    for row in value:
        fields = check(row, SOC_TABLE, "[[tool.ops_build.socs]]")
        name = fields.get("name", "").lower()
        if not name or "arch" not in fields:
            raise ValueError
        if not _SOC_NAME.fullmatch(name):
            raise SettingsError(f"{name!r} cannot be a SOC's name", fix="use a to z, digits and _")
        if name in taken:
            raise SettingsError(f"the SOC name {name} is taken", fix="give the new SOC another")
        spellings = fields.get("chips", ())
        chips = tuple(map(str.lower, spellings))
        socs.append(Soc(name, fields["arch"], chips=chips, spellings=spellings))
        taken.append(name)
    # A tree's own row for the 310P takes the place of ours, and its chips are matched first.
    others = (soc for soc in SOCS if not soc.is_in_all and soc.name not in (s.name for s in socs))
    return (*socs, *others)


class Key(NamedTuple):
    kind: Kind
    meaning: str
    variables: tuple[str, ...] = ()  # other tools' variables, which yield to our own


TABLE = {
    "soc": Key(
        NAMES, "SOCs to build for, or `all` or `auto`. Default: `$SOC_VERSION`, else `ascend910b`."
    ),
    "jobs": Key(
        JOBS,
        "Most compilers at once, over all operators. Default: what cores and memory allow.",
        ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"),
    ),
    "defines": Key(DEFINES_FOR_ALL, "CMake definitions for every operator."),
    "out": Key(PATH, "Folder for the wheel. Default: `dist/`."),
    "python": Key(PROGRAMS, "Interpreters to build for. Default: the active environment's."),
    "cann": Key(
        FOLDERS, "Toolkits to build with. Default: `$ASCEND_HOME_PATH`, else the usual one."
    ),
    "label_soc": Key(
        SWITCH,
        "Add the SOCs to the version, as in `1.0.0+ascend950`. Default: only `+cpu` is added.",
    ),
    "wheel_version": Key(VERSION, "Replace the version."),
    "portable": Key(SWITCH, "Use the most compatible wheel tags that the libraries allow."),
    "strip": Key(SWITCH, "Strip the libraries, and put their symbols beside the wheel."),
    "debug": Key(SWITCH, "Build with debug information and no optimisation."),
    "keep_going": Key(SWITCH, "Go on after a failure, and report every failing operator."),
    "cache_dir": Key(PATH, "Folder of cached results. Default: `$XDG_CACHE_HOME/ops_build`."),
    "cache_size": Key(SIZE, "Bound on the cache. Default: `5G`."),
    "cache_url": Key(CACHE_URL, "A team's cache, behind the local one."),
    "cache_upload": Key(SWITCH, "False: only read the team's cache. Default: true."),
    "ccache": Key(SWITCH, "Use ccache for C and C++ if it is installed. Default: true."),
    "precompile": Key(SWITCH, "Precompile torch's headers where that saves time. Default: true."),
    "allow": Key(TEXTS, "Findings to accept: a code, or `code:file`."),
    "socs": Key(Kind("tables with a name and an arch", _socs), "Further SOCs."),
    "package": Key(IMPORT_NAME, "The wheel's import name. Default: `amct_ops`."),
    "project": Key(INNER_TABLE, "The tree is one CMake project, with no operator folders."),
    "backend": Key(INNER_TABLE, "The tree is a project with a build back end of its own."),
}
# These say what the tree is, and not how to build it this time.
ONLY_IN_THE_FILE = ("package", "project", "backend")

SOC_TABLE = {
    "name": Key(TEXT, "What `--soc` calls it: lower-case letters, digits and `_`."),
    "arch": Key(TEXT, "Its `NPU_ARCH`."),
    "chips": Key(TEXTS, "Chip names that mean it. A final `*` stands for any ending."),
}

OPERATOR_TABLE = {
    "socs": Key(NAMES, "The only SOCs that it is for. It is skipped on the others."),
    "needs": Key(TEXTS, "Operators that it imports, which are built and shipped with it."),
    "defines": Key(DEFINES, "CMake definitions, which may use placeholders."),
    "source": Key(PATH, "A vendor project's CMake root, from the operator's folder."),
    "generator": Key(GENERATOR, "The CMake generator to use."),
    "targets": Key(TEXTS, "CMake targets to build, in order. Default: `all`."),
    "inputs": Key(TEXTS, "Further files, folders or patterns that its build reads."),
    "env": Key(VARIABLES, "Further variables that the build depends on."),
    "cache": Key(SWITCH, "False: give it a clean build every time."),
    "install": Key(SWITCH, "True: what `cmake --install` installs goes into the wheel."),
    "install_to": Key(
        WHEEL_FOLDER, "Install, into this folder; `.` is the wheel's root. Default: the package."
    ),
    "exclude": Key(TEXTS, "Patterns of files that do not ship."),
    "include": Key(TEXTS, "Patterns of files that ship though git ignores them."),
    "commands": Key(COMMANDS, "Run in order, in the operator's folder, before CMake."),
    "preset": Key(TEXT, "A CMake configure preset, whose variables are used."),
    "environment": Key(ENVIRONMENT, "Variables to set for the build, which may use placeholders."),
    "for": Key(TABLE_BY_SOC, "`for.<soc>` has keys that are merged over the others for that SOC."),
}

PROJECT_TABLE = {
    "packages": Key(TEXTS, "Folders that ship as Python packages, each under its own name."),
    **OPERATOR_TABLE,
}

BACKEND_TABLE = {
    "config_settings": Key(CONFIG_SETTINGS, "Given to the back end, as by `pip install -C`."),
    **{
        name: OPERATOR_TABLE[name]
        for name in ("environment", "for", "socs", "inputs", "env", "cache")
    },
}


def key_of(spelling: str) -> str:
    return spelling.replace("-", "_")


def is_setting(spelling: str) -> bool:
    """Tell whether this is a key of the tree's settings or of an operator's."""
    return any(key_of(spelling) in table for table in (TABLE, PROJECT_TABLE, BACKEND_TABLE))


def check(
    given: Mapping[str, object], table: Mapping[str, Key], where: Path | str
) -> dict[str, Any]:
    """Parse the values in `given` by their rows of `table`."""
    values = {}
    for spelling, raw in given.items():
        name = key_of(spelling)
        if name not in table:
            fix = _fix_for_unknown(name, raw, table)
            raise SettingsError(f"unknown setting {spelling!r:.80}", where=where, fix=fix)
        if name in values:
            raise SettingsError(f"{name} is set twice", where=where, fix="keep one spelling")
        try:
            values[name] = table[name].kind.parse(raw)
        except SettingsError as error:
            error.where = where
            raise
        except ValueError:
            problem = f"{spelling} must be {table[name].kind.expected}, not {raw!r:.80}"
            raise SettingsError(problem, where=where) from None
    return values


def _fix_for_unknown(name: str, raw: object, table: Mapping[str, Key]) -> str:
    if table is SOC_TABLE and name in TABLE:
        return f"move {name} above [[tool.ops_build.socs]], which takes every line below it"
    if name == "packages":
        return "packages belongs in [tool.ops_build.project]; or did you mean package?"
    if name == "config_settings" or (table is TABLE and name in BACKEND_TABLE):
        first = "an operator's op.toml, or in " if name in OPERATOR_TABLE else ""
        return f"{name} belongs in {first}[tool.ops_build.backend]"
    if table is BACKEND_TABLE and name in PROJECT_TABLE:
        return "the back end decides that; use `config_settings` or `environment` to tell it"
    if name in TABLE or name in OPERATOR_TABLE:
        home = "[tool.ops_build] in pyproject.toml" if name in TABLE else "an operator's op.toml"
        fix = f"{name} belongs in {home}"
        if near := nearest(name, table):
            fix += f"; or did you mean {near}?"
        return fix
    if table is OPERATOR_TABLE and isinstance(raw, dict) and not nearest(name, table):
        return "remove the header: the keys of op.toml stand at its top, above [defines]"
    return suggestion(name, table, "keys")


def as_markdown(table: Mapping[str, Key]) -> str:
    """Format a table as docs/settings.md has it."""
    rows = [f"| `{name}` | {key.kind.expected} | {key.meaning} |\n" for name, key in table.items()]
    return "".join(["| Key | Value | Meaning |\n|---|---|---|\n", *rows])
