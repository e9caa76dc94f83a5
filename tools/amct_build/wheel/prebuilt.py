"""Libraries that lie in the tree ready-made, and that an operator's own libraries link.

In the build folder they are found through a RUNPATH, which no wheel can keep. So they ship too.
"""

import posixpath
from collections.abc import Iterable
from pathlib import Path

from ..model import Job
from .loader import Loader, find_in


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
