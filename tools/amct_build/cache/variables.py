"""Which variables a build may have read. No system call shows that, so their names are looked for.

In a script of the project's or the toolkit's, any word may be one. In other installed CMake files,
which are full of words, only `$ENV{NAME}` and the like count.
"""

import os
import re
from collections.abc import Iterable

from ..regex import regex

_LARGEST_SCRIPT = 4 << 20
# a.cpp or liba.so.1
_NOT_SCRIPTS = regex(r"\.(c|cc|cpp|cxx|cu|cce|asc|h|hh|hpp|hxx|inl|[sSoa]|so[.\d]*)$")
_WORD = regex(r"[A-Za-z_]\w*", re.ASCII)  # TILE_SIZE
_IN_CMAKE = regex(r"\bENV[{ ]\s*(\w+)\b(?!\$)", re.ASCII)  # $ENV{NAME}, or HINTS ENV NAME
# getenv("NAME") or os.environ["NAME"]
_IN_CODE = regex(r"""(?:getenv|environ|environ\.get)\s*[(\[]\s*["'](\w+)""", re.ASCII)
_IN_SHELL = regex(r"\$\{?([A-Za-z_]\w*)", re.ASCII)  # $NAME or ${NAME}
_COMPUTED_IN_CMAKE = regex(r"\bENV\{\w*[$@]")  # $ENV{${name}_HOME}
# $ENV{PATH}, $(PATH) or "PATH"
_USES_PATH = regex(r"""ENV\{PATH\}|\$[{(]?PATH\b|["']PATH["']""")
_USES_HOME = regex(r"~/|expanduser|Path\.home")  # ~/.config
_PACKAGE_HINT = regex(r"(\w+)_(ROOT|DIR)")  # find_package(Foo) reads Foo_ROOT and FOO_ROOT

# The shell sets these, whatever the user does.
VOLATILE = frozenset(("_", "OLDPWD", "PWD", "SHLVL"))
# Installed files use these to find things, which are watched themselves, or to choose a language.
_INCIDENTAL = frozenset(("PATH", "HOME", "LANG", "LC_ALL", "LC_MESSAGES"))


def read_text(path: str) -> str:
    """A file's text; nothing if it is gone, too large for a script, or no text."""
    if not os.path.isfile(path):  # opening a pipe would wait for ever
        return ""
    try:
        with open(path, "rb") as stream:
            data = stream.read(4096)
            if b"\0" in data:
                return ""
            data += stream.read(_LARGEST_SCRIPT)
    except OSError:
        return ""
    return os.fsdecode(data) if len(data) <= _LARGEST_SCRIPT else ""


def may_be_script(path: str) -> bool:
    return not _NOT_SCRIPTS.search(path)


def is_cmake_file(path: str) -> bool:
    return path.endswith((".cmake", "/CMakeLists.txt"))


def named_in(text: str, variables: Iterable[str], *, is_installed: bool) -> list[str]:
    """Those of the `variables` that a script with this text may read."""
    candidates = set(variables) - VOLATILE
    if is_installed:
        candidates -= _INCIDENTAL
    elif _COMPUTED_IN_CMAKE.search(text):
        return sorted(candidates)
    elif not _USES_PATH.search(text):  # PATH is also a keyword of CMake's
        candidates.discard("PATH")

    words = set(_WORD.findall(text))
    if _USES_HOME.search(text):
        words.add("HOME")
    # A script may say "TILE_" + name.
    starts = tuple(word for word in words if word.endswith("_") and word.strip("_"))
    packages = {word.lower() for word in words} if "find_package" in text.lower() else set()

    def is_named(name: str) -> bool:
        hint = _PACKAGE_HINT.fullmatch(name)
        is_hint = bool(hint and hint[1].lower() in packages)
        return name in words or is_hint or (not is_installed and name.startswith(starts))

    return sorted(filter(is_named, candidates))


def plainly_read_in(path: str) -> list[str]:
    """The variables that a file reads in so many words."""
    if is_cmake_file(path) or path.endswith(".in"):
        pattern = _IN_CMAKE
    elif path.endswith(".sh"):
        pattern = _IN_SHELL
    else:
        pattern = _IN_CODE
    return sorted(set(pattern.findall(read_text(path))) - VOLATILE - _INCIDENTAL)
