"""Refuse settings that are valid TOML, but would not be read as their author meant.

None is a warning, because pip hides the output of a build that succeeds.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import SettingsError, nearest, suggestion
from . import placeholders
from .table import TABLE, is_setting, key_of
from .toml import read_text, read_toml
from .values import underscored

# [defines], [tool.ops_build.defines] or [for.cpu.environment], with the last name left open
_HEADER = r"""(?m)^[ \t]*\[(?:[^=\n]*\b(?:ops_build|for)\b[^=\n]{0,50}|["' \t]*)\b%s["' \t]*\]"""
_FREE_TABLES = {
    "defines": "a CMake definition",
    "environment": "a variable",
    "config_settings": "given to the back end",
}
# ops_build, OpsBuild, amct-ops-build, amct_build, tool.ops_build
_TOOL_NAME = re.compile(r"(tools?\W)?(amct|(amct.?)?ops?).?build(er)?", re.IGNORECASE)
_LIKENESS = 0.85  # ops_biuld has more, and docs_build has less


def check_tables(document: Mapping[str, Any], path: Path) -> None:
    """Refuse settings in the tree's pyproject.toml that are not under [tool.ops_build]."""
    for header, table in _tables(document):
        if header[:2] == ("tool", "ops_build"):
            continue
        title = ".".join(f'"{name}"' if "." in name else name for name in header)
        if _is_meant_for_us(header, table):
            fix = "rename it to [tool.ops_build]"
            raise SettingsError(f"the table [{title}] is not read", where=path, fix=fix)
        if header not in ((), ("tool",), ("build-system",)):
            continue
        location = f"in [{title}]" if header else "at the top of the file"
        for name, value in table.items():
            is_another_tool = isinstance(value, dict) and name != "defines"
            if key_of(name) in TABLE and not is_another_tool and name != "project":
                fix = "move it to [tool.ops_build]"
                raise SettingsError(f"{name} is not read {location}", where=path, fix=fix)


def _tables(
    table: Mapping[str, Any], header: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Mapping[str, Any]]]:
    """Yield this table and those in it, down to [a.b.c]."""
    yield header, table
    for name, value in table.items():
        if isinstance(value, dict) and len(header) < 3:
            yield from _tables(value, (*header, name))


def _is_meant_for_us(header: tuple[str, ...], table: Mapping[str, Any]) -> bool:
    if not header or not table:
        return False
    name = underscored(header[-1])
    if len(header) == 3:  # mostly another tool's, as is [tool.pixi.tasks]
        return name == "ops_build" and all(map(is_setting, table))
    if nearest(name, ["ops_build"], _LIKENESS):
        return True
    is_like_ours = _TOOL_NAME.fullmatch(header[-1]) or name == "amct_ops"
    return bool(is_like_ours) and any(map(is_setting, table))


def check_project_name(path: Path) -> None:
    """Refuse a tree of operators that has its own name and no `package`.

    Two wheels that both import as amct_ops overwrite each other's files, and so the check of the
    chip. We cannot pick the other name, because the project's code may import amct_ops.
    """
    project = read_toml(path).get("project")
    name = project.get("name") if isinstance(project, dict) else None
    if isinstance(name, str) and underscored(name) != "amct_ops":
        problem = f"the project is named {name}, but its wheel would import as amct_ops"
        fix = f'set package = "{underscored(name)}" in [tool.ops_build], or "amct_ops" to keep that'
        raise SettingsError(problem, where=path, fix=fix)


def check_headers(given: Mapping[str, object], path: Path) -> None:
    """Refuse a setting below [defines] and its like. In TOML, an empty line ends no table."""
    for title, meaning in _FREE_TABLES.items():
        table = given.get(title)
        for name, value in table.items() if isinstance(table, dict) else ():
            has_placeholder = isinstance(value, str) and placeholders.named_in(value)
            is_suspect = is_setting(name) and not has_placeholder
            if is_suspect and re.search(_HEADER % title, read_text(path)):
                otherwise = f"write {title} = {{ {name} = ... }}, if that is what you mean"
                if title == "defines":
                    otherwise = f'write "{name}:STRING", if it is for CMake'
                raise SettingsError(
                    f"{name} stands below the {title} header, so it would be {meaning}",
                    where=path,
                    fix=f"move {name} above that header; or {otherwise}",
                )


def check_placeholders(
    defines: Mapping[str, str], where: Path | str, *, is_filled: bool, noun: str = "definition"
) -> None:
    """Refuse a `{name}` that the build would get as it is. Outside a file, allow unknown ones."""
    for name, value in defines.items():
        known = [word for word in placeholders.named_in(value) if word in placeholders.NAMES]
        if known and not is_filled:
            problem = f"{{{known[0]}}} is not filled in here, in the definition {name}"
            fix = "define it in the operator's op.toml, or in [tool.ops_build.project]"
            raise SettingsError(problem, where=where, fix=fix)
        if isinstance(where, Path) and (word := placeholders.first_unknown(value)):
            problem = f"{{{word}}} in the {noun} {name} is no placeholder"
            choices = suggestion(word, placeholders.NAMES, "placeholders")
            fix = f"for that very text, write {{{{{word}}}}}; else {choices}"
            raise SettingsError(problem, where=where, fix=fix)
