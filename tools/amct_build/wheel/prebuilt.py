"""Add the prebuilt libraries of the tree that an operator's own libraries link.

In the build folder they are found through a RUNPATH, which no wheel can keep. So they ship too.
"""

import os
import posixpath
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..action import Actions
from ..model import Job, Member
from ..system import files
from ..system.safe_paths import without_safe_link
from .contents import File, is_excluded, member_of
from .loader import Loader, find_in


def with_prebuilt(job: Job, own: Iterable[Member], actions: Actions) -> list[Member]:
    """Add the prebuilt libraries that an operator's own files need."""
    members = list(own)
    if not job.result:
        return sorted(members, key=lambda member: member.name)
    folders = list(map(job.toolchain.roots.expand, job.info.linked_from))
    for member in members:  # which grows, as one prebuilt library may need another
        for library, path in _find_prebuilt(job, member, members, folders).items():
            name = posixpath.join(posixpath.dirname(member.name), library)
            if not is_excluded(job, library):
                members.append(member_of(name, File(path, str(path)), job.operator.name, actions))
                folders += _searched_by(members[-1], job)
    return sorted(members, key=lambda member: member.name)


def linked_by_path(member: Member) -> dict[str, str]:
    """Return the name of each library that is needed by a path, because it has no SONAME."""
    needed = member.binary.needed if member.binary else ()
    paths = (name for name in needed if "/" in name and not name.startswith("$"))
    return {path: posixpath.basename(path) for path in paths}


def _searched_by(prebuilt: Member, job: Job) -> list[str]:
    """Return the folders of the tree that a prebuilt library's own RUNPATH names."""
    here = str(prebuilt.path.parent)
    entries = prebuilt.binary.search_path if prebuilt.binary else ()
    folders = (entry.replace("${ORIGIN}", here).replace("$ORIGIN", here) for entry in entries)
    return [path for folder in filter(os.path.isabs, folders) for path in _in_tree(folder, job)]


def _find_prebuilt(
    job: Job, user: Member, shipped: Iterable[Member], folders: Sequence[str]
) -> dict[str, Path]:
    """Return those of the libraries that `user` needs that only the tree has, by their names."""
    found: dict[str, Path] = {}
    for given in user.binary.needed if user.binary else ():
        folder, name = posixpath.split(given)
        path = find_in(name, _in_tree(folder, job) if folder else folders)
        if not path or any(posixpath.basename(member.name) == name for member in shipped):
            continue
        # Trees keep stubs of CANN's libraries to link against, which must not hide the real ones.
        if not Loader.of(job.toolchain).is_provided(name):
            found[name] = Path(path)
    return found


def _in_tree(folder: str, job: Job) -> list[str]:
    """Return the folders of the tree that the linker may have meant by this one."""
    roots = job.toolchain.roots
    folder = without_safe_link(folder)
    if job.result and job.result.tree and files.is_inside(folder, job.result.tree):
        folder = roots.folders["tree"] + folder[len(job.result.tree) :]  # from another checkout
    starts = (job.folder, job.operator.folder)
    candidates = (os.path.normpath(os.path.join(start, folder)) for start in starts)
    return [path for path in candidates if roots.name_of(path) == "tree"]
