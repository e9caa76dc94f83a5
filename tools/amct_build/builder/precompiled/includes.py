"""Find the headers that a source includes before it does anything else.

Including those first, in the same order, changes nothing: the source's own lines then find them
included already. The search enters the project's headers, and ends at the first line that could
change what a later header means.
"""

import os
import re
from collections.abc import Iterator

from ...system.scripts import read_text
from .commands import Compile

Includes = tuple[str, ...]  # such as ("vector", "ATen/ATen.h")

_NOTHING = r"(?:\s|//(?:[^\\\n]|\\[^\n])*\n|/\*(?:[^*]|\*(?!/))*\*/)*"  # space and comments
_LINE = re.compile(
    rf"""{_NOTHING} (?:
        \#[ \t]*pragma[ \t]+once\b
      | \#[ \t]*ifndef[ \t]+(?P<guard>[A-Z]\w*_H(?:H|PP|XX)?_*)\s+
        \#[ \t]*define[ \t]+(?P=guard)(?=[ \t]*(?:\r?\n|//))
      | \#[ \t]*include[ \t]*(?P<quote>["<])(?P<name>[\w./+-]+)[">]
      | (?P<end>\Z)
    )""",
    re.VERBOSE | re.ASCII,
)
_TORCH_HEADER = re.compile(r"(ATen|c10|torch)/[\w/]+\.h")  # ATen/core/Tensor.h
_TORCH_GUARD = re.compile(r"(AT|C10|CAFFE2|TORCH)_")  # one of torch's headers may define it
_STANDARD_HEADER = re.compile(r"[a-z_]+")  # vector
# #pragma once, or a guard such as C10_UTIL_EXCEPTION_H_
_IS_INCLUDED_ONCE = re.compile(r"^#pragma once|^#ifndef (\w+_H_?)\n#define \1$", re.MULTILINE)


def beginnings(source: str, command: Compile) -> list[Includes]:
    """Return each run of first includes that ends with a header of torch's, the longest first."""
    names: list[str] = []
    found = []
    for name in _first_includes(source, command, set(command.definitions)):
        if not name:
            break
        if name not in names:
            names.append(name)
            if _TORCH_HEADER.fullmatch(name):
                found.append(tuple(names))
    return found[::-1]


def _first_includes(path: str, command: Compile, seen: set[str]) -> Iterator[str]:
    """Yield the names of torch's and of standard headers, and then "" if anything else follows.

    `seen` are the macros that are defined, and the files that were entered.
    """
    text = read_text(path).removeprefix("\ufeff")
    is_new = os.path.realpath(path) not in seen
    seen.add(os.path.realpath(path))
    line = _LINE.match(text) if text and is_new else None
    while line and line["end"] is None:
        if line["name"]:
            beside = [os.path.dirname(path)] if line["quote"] == '"' else []
            yield from _included(line["name"], beside, command, seen)
        elif guard := line["guard"]:
            if guard in seen or _TORCH_GUARD.match(guard):
                break
            seen.add(guard)
        line = _LINE.match(text, line.end())
    if not line or line["end"] is None:
        yield ""


def _included(name: str, beside: list[str], command: Compile, seen: set[str]) -> Iterator[str]:
    folders = (*beside, *command.search_path)
    folder = next((folder for folder in folders if os.path.isfile(f"{folder}/{name}")), None)
    if folder is None:
        yield name if _STANDARD_HEADER.fullmatch(name) else ""
    elif folder in beside or folder in command.other_folders:
        yield from _first_includes(f"{folder}/{name}", command, seen)
    elif _TORCH_HEADER.fullmatch(name) and _IS_INCLUDED_ONCE.search(read_text(f"{folder}/{name}")):
        yield name
    else:
        yield ""
