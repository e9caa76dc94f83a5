"""Settings that are valid, but are probably not read as their author meant. Each is a warning."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import SettingsError, nearest, suggestion
from ..regex import regex
from . import placeholders
from .table import TABLE, Key, is_setting, key_of
from .toml import read_text
from .values import COMMANDS, DEFINES, DEFINES_FOR_ALL, PATH, SIZE, define_pairs, underscored

# [defines], [tool.ops_build.defines]
_DEFINES_HEADER = regex(r"""^[ \t]*\[[^=\n]*\bdefines["' \t]*\]""", re.MULTILINE)
# ops_build, OpsBuild, amct-ops-build, amct_build, tool.ops_build
_TOOL_NAME = regex(r"(tools?\W)?(amct|(amct.?)?ops?).?build(er)?", re.IGNORECASE)
_BARE_NUMBER = regex(r"\s*[\d.]+\s*")  # 5
_JOINED_PAIR = regex(r"[,;]([A-Za-z_]\w*)=")  # the ,B= of A=1,B=2
_SHELL_VARIABLE = regex(r"\$\{?[A-Za-z_]\w*\}?")  # $HOME, ${HOME}
_SMALLEST_USEFUL_CACHE = 1 << 20


def outside_the_table(document: Mapping[str, Any], path: Path) -> Iterator[SettingsError]:
    """Settings in the tree's pyproject.toml that are not under [tool.ops_build]."""
    for header, table in _tables(document):
        if header[:2] == ("tool", "ops_build"):
            continue
        title = ".".join(f'"{name}"' if "." in name else name for name in header)
        if _is_meant_for_us(header, table):
            fix = "rename it to [tool.ops_build]"
            yield SettingsError(f"the table [{title}] is not read", where=path, fix=fix)
        elif header in ((), ("tool",), ("build-system",)):
            place = f"in [{title}]" if header else "at the top of the file"
            for name, value in table.items():
                is_another_tool = header == ("tool",) and isinstance(value, dict)
                if key_of(name) in TABLE and not is_another_tool and name != "project":
                    fix = "move it to [tool.ops_build]"
                    yield SettingsError(f"{name} is not read {place}", where=path, fix=fix)


def in_the_name(
    document: Mapping[str, Any], package: str | None, path: Path
) -> Iterator[SettingsError]:
    """Two wheels that both import as amct_ops overwrite each other's files."""
    project = document.get("project")
    name = project.get("name") if isinstance(project, dict) else None
    if isinstance(name, str) and not package:
        usual = underscored(name)
        if usual != "amct_ops":
            problem = f"the project is named {name}, but its wheel imports as amct_ops"
            fix = f'set package = "{usual}" in [tool.ops_build], or "amct_ops" to keep that'
            yield SettingsError(problem, where=path, fix=fix)


def _tables(
    table: Mapping[str, Any], header: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Mapping[str, Any]]]:
    """This table and those in it, down to [a.b.c]."""
    yield header, table
    for name, value in table.items():
        if isinstance(value, dict) and len(header) < 3:
            yield from _tables(value, (*header, name))


def _is_meant_for_us(header: tuple[str, ...], table: Mapping[str, Any]) -> bool:
    if not header or not table:
        return False
    if len(header) == 3:  # mostly another tool's, as is [tool.pixi.tasks]
        return header[-1] == "ops_build" and all(map(is_setting, table))
    if _TOOL_NAME.fullmatch(header[-1]):
        return True
    return all(map(is_setting, table)) and bool(nearest(header[-1], ["ops_build", "amct_ops"]))


def below_the_defines_header(given: Mapping[str, object], path: Path) -> Iterator[SettingsError]:
    """In TOML, every line below a header belongs to that table, even after an empty line."""
    defines = given.get("defines")
    if not isinstance(defines, dict):
        return
    swallowed = list(filter(is_setting, defines))
    if not swallowed or not _DEFINES_HEADER.search(read_text(path)):
        return
    for name in swallowed:
        mistake = SettingsError(
            f"{name} stands below the defines header, so it is a CMake definition and no setting",
            where=path,
            fix=f"move {name} above that header",
        )
        if isinstance(defines[name], list | dict):  # no definition can have such a value
            raise mistake
        mistake.fix += f'; if it is meant for CMake, write "{name}:STRING"'
        yield mistake


def in_values(
    given: Mapping[str, object], table: Mapping[str, Key], where: Path | str
) -> Iterator[SettingsError]:
    """`given` has passed the check against `table`."""
    for name, raw in given.items():
        kind = table[key_of(name)].kind
        if kind is SIZE:
            found = _in_size(name, raw)
        elif kind is DEFINES or kind is DEFINES_FOR_ALL:
            found = _in_defines(raw, fills_placeholders=kind is DEFINES)
        elif kind is COMMANDS:
            found = _unknown_placeholders(" ".join(raw) if isinstance(raw, list) else str(raw))
        elif key_of(name) == "install_to" and not given.get("install"):
            found = iter([("install_to has no effect by itself", "add install = true")])
        elif kind is PATH and isinstance(where, Path):
            found = _in_path(name, str(raw))
        else:
            continue
        for problem, fix in found:
            yield SettingsError(problem, where=where, fix=fix)


def _in_size(name: str, raw: object) -> Iterator[tuple[str, str]]:
    number = str(raw).strip()
    if _BARE_NUMBER.fullmatch(number) and 0 < float(number) < _SMALLEST_USEFUL_CACHE:
        problem = f"{name} has no unit, so it means {number} bytes"
        yield problem, f'add the unit, as in "{number}M" or "{number}G"'


def _in_path(name: str, text: str) -> Iterator[tuple[str, str]]:
    if variable := _SHELL_VARIABLE.search(text):
        problem = f"{variable[0]} in {name} is not expanded, so it is part of a folder's name"
        yield problem, "write the path out; ~ stands for the home folder"
    if "\\" in text:
        yield f"the \\ in {name} is part of a folder's name", "separate folders with /"


def _unknown_placeholders(text: str) -> Iterator[tuple[str, str]]:
    for word in dict.fromkeys(placeholders.named_in(text)):
        if word not in placeholders.NAMES:
            fix = suggestion(word, placeholders.NAMES, "placeholders")
            yield f"{{{word}}} is no placeholder, so it stays as it is", fix


def _in_defines(raw: object, *, fills_placeholders: bool) -> Iterator[tuple[str, str]]:
    seen: dict[str, object] = {}
    for name, value in define_pairs(raw):
        if seen.get(name, value) != value:
            problem = f"{name} is defined more than once: {value!r} replaces {seen[name]!r}"
            yield problem, "keep one definition"
        seen[name] = value
        if name.startswith("-D"):
            yield f"the definition is named {name}, and not {name[2:]}", "leave out the -D"
        if not isinstance(value, str | int | float) and ":" in str(value):
            yield f"{name} is read as a time, and reaches CMake as {value}", "put it in quotes"
        if fills_placeholders:
            yield from _unknown_placeholders(str(value))
        elif known := [w for w in placeholders.named_in(str(value)) if w in placeholders.NAMES]:
            problem = f"{{{known[0]}}} in the definition {name} is not filled in"
            yield problem, "define it in the operator's op.toml, or in [tool.ops_build.project]"
        if isinstance(raw, str) and (joined := _JOINED_PAIR.search(str(value))):
            problem = f"{joined[1]} is not defined: it is part of the value of {name}"
            yield problem, "separate definitions with spaces"
