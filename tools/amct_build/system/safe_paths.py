"""Make paths that CMake, Make and PATH can hold.

CMake reads `;` as a list, `\\` as an escape and `"` as the end of a string. Make and ccache read
`|`, `*` and `$` in their own ways, and `:` splits PATH. Such a folder is shown through a link.
"""

import contextlib
import os
import re
from pathlib import Path

from ..errors import FileError
from . import files

_UNSAFE = re.compile(r'[";:\\|<>*?`$\x00-\x1f]')  # a;b or $x


def is_unsafe(text: str) -> bool:
    return bool(_UNSAFE.search(text)) or text.count("[") != text.count("]")


def _links_folder() -> str:
    usual = str(files.default_cache_folder() / "links")
    return f"/tmp/ops_build-links-{os.getuid()}" if is_unsafe(usual) else usual


LINKS = _links_folder()


def cmake_safe(path: Path | str) -> str:
    """Return the path, through a link if the name of one of its folders is unsafe."""
    if not is_unsafe(str(path)):
        return str(path)
    folder = next(part for part in (Path(path), *Path(path).parents) if is_unsafe(part.name))
    link = f"{LINKS}/{files.hash_value(str(folder))[:16]}"
    if files.is_inside(LINKS, files.default_cache_folder()):
        files.make_default_cache_folder()
    os.makedirs(LINKS, exist_ok=True)
    if LINKS.startswith("/tmp/ops_build-") and os.lstat(LINKS).st_uid != os.getuid():
        raise FileError("another user owns this folder", where=LINKS, fix="remove it")
    with contextlib.suppress(FileExistsError):
        os.symlink(folder, link)
    return link + str(path)[len(str(folder)) :]


def without_safe_link(path: str) -> str:
    """Undo `cmake_safe`."""
    if not path.startswith(f"{LINKS}/"):
        return path
    link, slash, rest = path[len(LINKS) + 1 :].partition("/")
    return os.path.realpath(f"{LINKS}/{link}") + slash + rest
