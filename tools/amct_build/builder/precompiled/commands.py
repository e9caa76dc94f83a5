"""Read an operator's compile commands, and keep those that a precompiled header cannot change.

GCC does not notice every flag that differs between a header and its user. So a command is taken
only if all its flags are known here, and the header is made with the same ones.
"""

import json
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...model import COMPILE_COMMANDS

_KNOWN_FLAG = re.compile(  # -O2, -std=c++20, -Wall, -mavx2 or -fPIC
    r"-O\w*|-std=.*|-W[^,]*|-w|-pedantic.*|-m.*|-f.*|-U.*|-pthread|-pipe"
)
_DEBUG_FLAG = re.compile(r"-g[12]?|-ggdb|-gdwarf(-\d)?")  # not -g3, which records each macro
# These read or write further files, or number things in the order in which they are met.
_UNFIT_FLAG = re.compile(
    r"-f(lto|sanitize|profile|auto-profile|test-coverage|plugin|module|dump|pch|preprocessed).*"
)
# Definitions that torch's or the system's headers look at. The others are left out, so that
# operators can share a header. GCC refuses the header if one of those matters after all.
_SHARED_DEFINITION = re.compile(  # -D_GLIBCXX_USE_CXX11_ABI=1
    r"-D(?!\w+_EXPORTS$|TORCH_EXTENSION_NAME)"
    r"(_|NDEBUG|USE_|C10_|AT_|TORCH_|CAFFE2_|CPU_CAPABILITY|FMT_|Py_|PY_|PYBIND11_)"
)
_PLAIN_PATH = re.compile(r"[\w./+-]+", re.ASCII)  # it needs no quoting in a rule
_SEARCH_FLAGS = ("-I", "-isystem")  # in the order in which GCC searches
_MARKS_OF_TORCH = ("ATen/ATen.h", "torch/all.h")
_MARK_OF_PYTHON = "Python.h"  # torch/extension.h needs it


class Compile(NamedTuple):
    """One command that compiles a C++ source against torch."""

    source: str
    output: str  # from the top of the build folder, as rules name it
    flags: tuple[str, ...]  # those that its header is made with
    search_path: tuple[str, ...]
    other_folders: tuple[str, ...]  # of the search path, which its header is made without
    definitions: frozenset[str]  # the names

    @property
    def has_debug_information(self) -> bool:
        return any(map(_DEBUG_FLAG.fullmatch, self.flags))


def compiles_against_torch(build_dir: Path, compiler: str) -> Iterator[Compile]:
    try:
        entries = json.loads(os.fsdecode((build_dir / COMPILE_COMMANDS).read_bytes()))
        lines = [(entry["directory"], entry["command"]) for entry in entries]
    except (OSError, ValueError, KeyError, TypeError):  # a project may write its own
        return
    for folder, line in lines:
        if found := _parse(shlex.split(line), compiler, folder, build_dir):
            yield found


def _parse(words: list[str], compiler: str, folder: str, build_dir: Path) -> Compile | None:
    """Parse `c++ FLAG... -o OBJECT -c SOURCE`. Return None if it cannot take a header."""
    if words[:1] != [compiler] or words[-4::2] != ["-o", "-c"]:
        return None
    _, *given, _, object_file, _, source = words
    output = os.path.relpath(os.path.realpath(f"{folder}/{object_file}"), build_dir.resolve())
    searched: dict[str, list[str]] = {flag: [] for flag in _SEARCH_FLAGS}
    flags = []
    definitions = set()
    rest = iter(given)
    for word in rest:
        if search_flag := next(filter(word.startswith, _SEARCH_FLAGS), None):
            path = word.removeprefix(search_flag) or next(rest, "")
            searched[search_flag].append(os.path.join(folder, path))
        elif word.startswith("-D"):
            definitions.add(word.removeprefix("-D").partition("=")[0])
            if _SHARED_DEFINITION.match(word):
                flags.append(word)
        elif _is_fit(word):
            flags.append(word)
        else:
            return None

    search_path = tuple(path for paths in searched.values() for path in paths)
    if not _PLAIN_PATH.fullmatch(output) or not any(map(_is_torchs, search_path)):
        return None
    others = tuple(path for path in search_path if not _is_torchs(path) and not _is_pythons(path))
    for flag, paths in searched.items():
        flags += [f"{flag}{path}" for path in paths if path not in others]
    source = os.path.join(folder, source)
    return Compile(source, output, tuple(flags), search_path, others, frozenset(definitions))


def _is_fit(flag: str) -> bool:
    is_known = _KNOWN_FLAG.fullmatch(flag) or _DEBUG_FLAG.fullmatch(flag)
    return bool(is_known) and not _UNFIT_FLAG.fullmatch(flag)


def _is_torchs(folder: str) -> bool:
    return any(os.path.isfile(f"{folder}/{name}") for name in _MARKS_OF_TORCH)


def _is_pythons(folder: str) -> bool:
    return os.path.isfile(f"{folder}/{_MARK_OF_PYTHON}")
