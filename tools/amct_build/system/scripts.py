"""Tell scripts from other files, and read them."""

import os
import re

_LARGEST_SCRIPT = 4 << 20
# a.cpp or liba.so.1
_NOT_SCRIPTS = re.compile(r"\.(c|cc|cpp|cxx|cu|cce|asc|h|hh|hpp|hxx|inl|[sSoa]|so[.\d]*)$")


def read_text(path: str) -> str:
    """Return a file's text, or "" if it is gone, too large for a script, or no text."""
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
