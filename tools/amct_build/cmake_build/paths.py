"""Paths as CMake can take them.

It reads `;` as a list, `\\` as an escape and `"` as the end of a string, and `:` splits PATH. A
folder with such a name is shown to it through a link with a plain one.
"""

import contextlib
import os
import re
from pathlib import Path

from ..cache.store import default_cache_folder
from ..system import files

VIEW = ".view"  # in a job's folder: links that stand for the tree
_LINKS = str(default_cache_folder() / "links")


def is_awkward(text: str) -> bool:
    return bool(re.search(r'[";:\\\n]|\$[<({]', text)) or text.count("[") != text.count("]")


def cmake_safe(path: Path | str) -> str:
    for folder in (Path(path), *Path(path).parents) if is_awkward(str(path)) else ():
        if is_awkward(folder.name):
            link = f"{_LINKS}/{files.hash_value(str(folder))[:16]}"
            os.makedirs(_LINKS, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                os.symlink(folder, link)
            return link + str(path)[len(str(folder)) :]
    return str(path)


def absolute(path: str, start: Path | str = "/") -> str:
    """A path that a program reported from the folder `start`, made absolute and normal."""
    if path[:1] != "/":
        path = f"{start}/{path}"
    if path.startswith(f"{_LINKS}/"):
        link, slash, rest = path[len(_LINKS) + 1 :].partition("/")
        with contextlib.suppress(OSError):
            path = os.readlink(f"{_LINKS}/{link}") + slash + rest
    if f"/{VIEW}/" in path:
        return os.path.realpath(path)
    if "/." not in path and "//" not in path and path[-1] != "/":
        return path
    normal = "/" + os.path.normpath(path).lstrip("/")
    if "/../" in path and os.path.exists(path) and not _same(path, normal):
        return os.path.realpath(path)  # ".." came after a link
    return normal


def _same(one: str, other: str) -> bool:
    return os.path.exists(other) and os.path.samefile(one, other)
