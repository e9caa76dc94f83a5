"""Turn a library's RUNPATH into the one that it has in a wheel.

A library is linked with the RUNPATH that its project asks for, so that it loads in the build
folder. That RUNPATH names folders of this machine, and its length moves all that follows it in the
file. So the link is given one more entry, which pads the RUNPATH to a fixed length. The copy for
the wheel then has its RUNPATH overwritten, and is the same from any folder.
"""

import hashlib
import mmap
import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

from ..roots import Roots
from . import elf, files
from .safe_paths import without_safe_link

_PADDING = "/.ops_build-padding"
_ROOM_PER_ENTRY = 512
# torch's CMake files add these below the folder of MKL, even where there is none.
_WITHOUT_MKL = ("/lib/intel64", "/lib/intel64_win", "/lib/win-x64")


def padding_for(entries: Sequence[str]) -> str:
    """Return the entry to add to these, or "" if their length is the same on any machine."""
    # CMake leaves empty entries as room for the RUNPATH that it will install.
    if all(entry.startswith("$") for entry in entries):
        return ""
    room = _ROOM_PER_ENTRY * (1 + sum(map(bool, entries)))
    return _PADDING.ljust(room - len(":".join(entries)), "/")


def is_padded(runpath: str) -> bool:
    return _PADDING in runpath


def entry_in_wheel(entry: str, depth: int, sites: Sequence[str], roots: Roots) -> str:
    """Convert an entry for a library `depth` folders below site-packages. Return "" to drop it."""
    entry = entry.replace("${ORIGIN}", "$ORIGIN")
    if not entry.startswith("/"):
        return entry
    path = without_safe_link(posixpath.normpath(entry))
    for site in sites:
        if files.is_inside(path, site):
            return "$ORIGIN" + "/.." * depth + path[len(site) :]
    is_this_machines = path in (_PADDING, *_WITHOUT_MKL) or roots.name_of(path)
    return "" if is_this_machines else entry


def overwrite(library: Path, padded: str, new: str) -> None:
    """Put a RUNPATH in the place of a padded one, and renew the build id, which hashed the old."""
    old_bytes = os.fsencode(padded)
    new_bytes = os.fsencode(new).ljust(len(old_bytes), b"\0")
    if len(new_bytes) > len(old_bytes):
        return  # staging will use patchelf
    build_id = elf.find_build_id(library)
    with library.open("r+b") as stream:
        with mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as content:
            stream.seek(content.find(old_bytes + b"\0"))
        stream.write(new_bytes)
        if build_id:
            stream.seek(build_id.start)
            stream.write(bytes(len(build_id)))
            stream.flush()
            digest = hashlib.shake_256(files.hash_file(library).encode())
            stream.seek(build_id.start)
            stream.write(digest.digest(len(build_id)))
