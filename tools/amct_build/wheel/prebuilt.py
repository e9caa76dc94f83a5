"""Libraries that lie in the tree ready-made, and that an operator's own libraries link.

In the build folder they are found through a RUNPATH, which no wheel can keep. So they ship too.
"""

import posixpath
from collections.abc import Iterable
from pathlib import Path

from ..cache.digests import DigestCache
from ..model import Job, Member
from .contents import File, is_excluded, member_of
from .loader import Loader, find_in


def with_prebuilt(job: Job, own: Iterable[Member], digests: DigestCache) -> list[Member]:
    """Add the prebuilt libraries that an operator's own files need."""
    members = list(own)
    for member in members:  # which grows, as one prebuilt library may need another
        needed = member.binary.needed if member.binary else ()
        for library, path in find_prebuilt(job, needed, (m.name for m in members)).items():
            name = posixpath.join(posixpath.dirname(member.name), library)
            if not is_excluded(job, library):
                members.append(member_of(name, File(path, str(path)), job, digests))
    return sorted(members, key=lambda member: member.name)


def find_prebuilt(job: Job, needed: Iterable[str], shipped: Iterable[str]) -> dict[str, Path]:
    """Those of the `needed` libraries that only the tree has, by their names."""
    roots = job.toolchain.roots
    folders = [roots.expand(folder) for folder in job.entry.linked_from] if job.entry else []
    if not folders:
        return {}
    loader = Loader.of(job.toolchain)
    known = set(map(posixpath.basename, shipped))
    found: dict[str, Path] = {}
    for name in needed:
        # Trees keep stubs of CANN's libraries to link against, which must not hide the real ones.
        if name in known or "/" in name or loader.is_provided(name):
            continue
        if path := find_in(name, folders):
            found[name] = Path(path)
    return found
