"""Ship one copy of a versioned library.

`cmake --install` gives libx.so.2.4.1 and the links libx.so.2 and libx.so. A wheel has no links.
"""

import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

from ..action import Actions, cached_call
from ..model import Member
from ..system import elf
from .python_source import names_library, read_source


def without_spare_copies(members: Sequence[Member], actions: Actions) -> list[Member]:
    """Keep a built library under the names that other files use, or else under its shortest."""
    groups: dict[tuple[str, str], list[Member]] = {}
    for member in members:
        if member.is_built and member.binary and elf.is_library_name(member.name):
            stem = member.name.rpartition(".so")[0]
            groups.setdefault((stem, member.digest), []).append(member)
    spare = set()
    for copies in groups.values():
        if len(copies) > 1:
            others = [member for member in members if member not in copies]
            names = sorted(copy.name for copy in copies)
            used = [name for name in names if any(_names(one, name, actions) for one in others)]
            spare |= set(names) - set(used or names[:1])
    return [member for member in members if member.name not in spare]


def _names(member: Member, path: str, actions: Actions) -> bool:
    library = posixpath.basename(path)
    if member.name.endswith(".py"):
        source = read_source(member, "", actions)
        return names_library(source.libraries, library)
    return names_in_code(member, library, actions)


def names_in_code(member: Member, library: str, actions: Actions) -> bool:
    """Tell whether compiled code needs a library, or may open it by its name."""
    return member.is_host_code and cached_call(actions, _holds_text, member.path, library)


def _holds_text(path: Path, text: str) -> bool:
    return os.fsencode(text) + b"\0" in path.read_bytes()
