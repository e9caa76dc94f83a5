"""Refuse settings that lie in a file which is never read."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import SettingsError
from ..model import Tree
from ..settings.table import is_setting
from ..settings.toml import read_text, read_toml
from .root_project import is_root_project

# ops.toml, Op.toml, .op.toml, op.tml, op.toml.txt, operator.toml, ops_build.toml, pyproject.tml
_FILE_NAME = re.compile(
    r"\.?(ops?|po|operator|ops?[-_]?build|(py[-_]?)?projects?)\.(toml|tml|tmol|tom)(\.txt|\.toml)?",
    re.IGNORECASE,
)
# [tool.ops_build], [[tool.ops_build.socs]], and setup.cfg's [tool:ops_build]
_OUR_HEADER = re.compile(r"^[ \t]*\[+ *(tools?[.:])?ops[-_]build\b", re.MULTILINE)
# ops.toml or operator.toml, which may well describe operators for a code generator
_COMMON_NAME = re.compile(r"\.?(ops|po|operator)\.", re.IGNORECASE)


def refuse_unread_settings(tree: Tree) -> None:
    """Raise an error for the first file whose settings would be lost."""
    for error in _find_unread(tree):
        raise error


def _find_unread(tree: Tree) -> Iterator[SettingsError]:
    for path in _candidates(tree.root, read="pyproject.toml"):
        if _holds_settings(path) and not _is_built_both_ways(path):
            fix = (
                "the tree's settings go in [tool.ops_build] in pyproject.toml,"
                " and an operator's in the op.toml in its folder"
            )
            yield _unread(path, fix)
    for operator in () if tree.is_root_project else tree.operators:
        for path in _candidates(operator.folder, read="op.toml"):
            if _holds_settings(path) and not _is_built_both_ways(path):
                fix = (
                    f"an operator's settings go in {operator.name}/op.toml,"
                    " and [tool.ops_build] in the tree's pyproject.toml"
                )
                yield _unread(path, fix)
    if not tree.is_root_project:
        yield from _beside_the_tree(tree)


def _beside_the_tree(tree: Tree) -> Iterator[SettingsError]:
    """Check the pyproject.toml above the folder of the operators, which many repositories have."""
    if not tree.root.is_relative_to(tree.home):
        folder = tree.home
        fix = "with --bundled, give settings as flags or as OPS_BUILD_ variables"
    else:
        folder = tree.root.parent
        fix = f"move [tool.ops_build] to {tree.root.name}/pyproject.toml"
    path = folder / "pyproject.toml"
    if _OUR_HEADER.search(_text(path)) and not _is_a_tree(folder):
        yield _unread(path, fix)


def _is_a_tree(folder: Path) -> bool:
    """Tell whether the folder has a build of its own, which reads its pyproject.toml."""
    builds = (path for name in ("CMakeLists.txt", "op.toml") for path in folder.glob(f"*/{name}"))
    has_operator = any(os.path.isdir(path.with_name("python")) for path in builds)
    return has_operator or os.path.isfile(folder / "ops_init.py") or is_root_project(folder)


def _is_built_both_ways(path: Path) -> bool:
    """Tell whether this file's folder is a project of its own, and an operator of a tree too."""
    folder = path.parent
    is_one_of_two = path.name in ("pyproject.toml", "op.toml") and (folder / "op.toml").exists()
    return is_one_of_two and is_root_project(folder) and os.path.isfile(folder / "../ops_init.py")


def _candidates(folder: Path, *, read: str) -> Iterator[Path]:
    """Yield the files that could be taken for the one that is `read`."""
    for name in sorted(os.listdir(folder)):
        if name != read and (name == "setup.cfg" or _FILE_NAME.fullmatch(name)):
            # Where letter case does not count, Op.toml is op.toml.
            if name.lower() == read and _is_same_file(folder / name, folder / read):
                continue
            yield folder / name


def _is_same_file(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)


def _holds_settings(path: Path) -> bool:
    """Tell our settings from a data file of such a name, or another tool's settings."""
    text = _text(path)
    if _OUR_HEADER.search(text):
        return True
    if path.name == "setup.cfg" or "project" in path.name.lower():
        return False
    try:
        are_ours = list(map(is_setting, read_toml(path)))
    except (SettingsError, OSError):
        return False
    return any(are_ours) and (all(are_ours) or not _COMMON_NAME.match(path.name))


def _text(path: Path) -> str:
    with contextlib.suppress(SettingsError, OSError):
        return read_text(path)
    return ""


def _unread(path: Path, fix: str) -> SettingsError:
    return SettingsError(f"the settings in this {path.name} are not read", where=path, fix=fix)
