"""Keep what earlier builds left in a project's tree out of its back end's wheel.

A back end packs whatever lies in a package, and reuses whatever lies in its build folders. Only
files that our builds wrote are touched here, and only if they are unedited and untracked.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from ..action import SafeRebuild
from ..system import files, git
from ..system.digests import FOLDER
from .context import Build

_log = logging.getLogger(__name__)

# build/, csrc/build_out/, _skbuild/ or acme.egg-info/
_BUILD_FOLDER = re.compile(r"/(_skbuild|(cmake-)?build([-_.]\w+)?|[^/]+\.egg-info)(?=/)")


def empty_build_folders(build: Build) -> None:
    """Remove our builds' files from the project's own build folders."""
    root = build.context.tree.root
    rows = build.context.generated.unedited(build.job.operator.name)
    names = {
        path: path.removeprefix(str(root)) + "/" * (rows[path].content == FOLDER) for path in rows
    }
    paths = {
        path for path in rows if files.is_inside(path, root) and _BUILD_FOLDER.search(names[path])
    }
    files.remove_outputs(paths - git.tracked(paths))


def without_other_socs_files(shipped: Mapping[str, Path], build: Build) -> dict[str, Path]:
    """Drop the wheel's files that only a build for another SOC wrote into the tree."""
    job, sandbox = build.job, build.sandbox
    queried = sandbox.observe().queried
    rows = build.context.generated.unedited(job.operator.name)
    our_words = list(job.owner.soc_names)
    theirs = {path for path, row in rows.items() if list(row.soc_names) != our_words}
    theirs -= git.tracked(theirs)
    own = _copies_of(rows.keys() - theirs, shipped, build)
    copies = {n: path for n, path in _copies_of(theirs, shipped, build).items() if n not in own}

    # A stamp may have spared this build from writing the same files again.
    stamps = {path for path in theirs.difference(copies.values()) if rows[path].content != FOLDER}
    has_used_stamp = bool(stamps.intersection(queried) if sandbox.is_traced else stamps)
    has_own_version = any(_has_any(name, our_words) for name in own)

    kept = dict(shipped)
    for name, path in copies.items():
        is_named_for_them = _has_any(name, set(rows[path].soc_names).difference(our_words))
        if is_named_for_them and (has_own_version or not has_used_stamp):
            _log.debug(f"{job.label}: {name} does not ship, as a build for another SOC wrote it")
            del kept[name]
        elif not has_used_stamp:
            # It may be left over, or be written only if it is absent. Building again tells.
            files.remove_outputs(theirs)
            raise SafeRebuild(f"it packed {name}, which a build for another SOC had left", [])
    return kept


def _copies_of(rows: Collection[str], shipped: Mapping[str, Path], build: Build) -> dict[str, str]:
    """Return the path in the tree for each of the wheel's files that is a copy of one of `rows`."""
    by_base_name = defaultdict(list)
    for path in rows:
        by_base_name[os.path.basename(path)].append(path)
    copies = {}
    digest = build.sandbox.digest
    for name, file in shipped.items():
        # The back end may have moved the package, so its own folder's name does not count.
        ending = "/" + name.partition("/")[2] if "/" in name else f"/{name}"
        for path in by_base_name[file.name]:
            if path.endswith(ending) and digest(path) == digest(file):
                copies[name] = path
    return copies


def _has_any(name: str, words: Collection[str]) -> bool:
    return any(word and word in name for word in words)
