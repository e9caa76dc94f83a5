"""Make the flags that keep this machine's folders out of `__FILE__` and debug information."""

import os
from pathlib import Path

from ..model import Toolchain, Tree
from ..system import files, process
from ..system.safe_paths import cmake_safe
from ..system.versions import version_order
from .file_api import Compiler

_FLAG = "-ffile-prefix-map="
_FIRST_VERSIONS = {"GNU": [8], "Clang": [10]}


def knows_flag(compiler: Compiler, toolchain: Toolchain) -> bool:
    if compiler.family in _FIRST_VERSIONS and compiler.version:
        return version_order(compiler.version) >= _FIRST_VERSIONS[compiler.family]
    # CMake knows nothing of bisheng. The flag is Clang's, and Huawei's documents do not mention it.
    is_known_elsewhere = compiler.family in _FIRST_VERSIONS
    if not is_known_elsewhere and "bisheng" not in os.path.basename(compiler.path):
        return False
    command = [compiler.path, f"{_FLAG}a=b", "-E", "-x", "c++", os.devnull]
    return not process.capture(command, toolchain.env).code


def flags_for(folder: Path, tree: Tree, toolchain: Toolchain, *, relative: bool) -> list[str]:
    """Return the flags for a compiler that runs in `folder`. It uses the last that matches.

    With `relative`, the paths that ccache has made relative get the names of the absolute ones.
    """
    names = {}
    if tree.root.parent != Path("/"):
        names[str(tree.root.parent)] = "../"
    for root, name in toolchain.roots.spellings:
        names[root] = "" if name == "tree" else f"{name}/"
    names = dict(sorted(names.items(), key=lambda pair: len(pair[0])))

    maps = {f"{cmake_safe(root)}/": name for root, name in names.items()}
    if relative:
        maps[f"{cmake_safe(folder)}/"] = ""
        maps["./"] = ""
        maps |= _relative_maps(folder, tree, names)
    return [f"{_FLAG}{old}={new}" for old, new in maps.items() if "=" not in new]


def flags_for_python(toolchain: Toolchain) -> list[str]:
    """Return the flags for Python and its packages, which are the same in any tree."""
    spellings = sorted(toolchain.roots.spellings, key=lambda pair: len(pair[0]))
    others = ("tree", "build", "tool", "cann")
    pythons = ((root, name) for root, name in spellings if not name.startswith(others))
    return [f"{_FLAG}{cmake_safe(root)}/={name}/" for root, name in pythons]


def _relative_maps(folder: Path, tree: Tree, names: dict[str, str]) -> dict[str, str]:
    maps = {}
    for start in (*map(str, folder.parents), *names):
        holders = [root for root in names if files.is_inside(start, root)]
        if holders and files.is_inside(start, tree.home):
            rest = f"{start}/"[len(holders[-1]) + 1 :]
            maps[f"{os.path.relpath(start, folder)}/"] = names[holders[-1]] + rest
    return dict(sorted(maps.items(), key=lambda pair: len(pair[0])))
