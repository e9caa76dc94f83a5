"""Ship one copy of a versioned library.

`cmake --install` gives libx.so.2.4.1 and the links libx.so.2 and libx.so. A wheel has no links.
"""

import os
import posixpath
from collections.abc import Sequence

from ..cache.digests import DigestCache
from ..model import Member
from ..system import elf
from .python_source import names_library, read_source


def without_spare_copies(members: Sequence[Member], digests: DigestCache) -> list[Member]:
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
            used = [name for name in names if any(_names(one, name, digests) for one in others)]
            spare |= set(names) - set(used or names[:1])
    return [member for member in members if member.name not in spare]


def _names(member: Member, path: str, digests: DigestCache) -> bool:
    library = posixpath.basename(path)
    if member.name.endswith(".py"):
        source = read_source(member, "", digests)
        return names_library(source.libraries, library)
    return names_in_code(member, library, digests)


def names_in_code(member: Member, library: str, digests: DigestCache) -> bool:
    """Tell whether compiled code needs a library, or may open it by its name."""

    def search() -> bool:
        return os.fsencode(library) + b"\0" in member.path.read_bytes()

    return member.is_host_code and digests.answer(["holds text", member.digest, library], search)
