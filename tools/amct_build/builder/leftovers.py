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
from ..generated import Generated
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
    _remove(paths - git.tracked(paths))


def without_other_socs_files(shipped: Mapping[str, Path], build: Build) -> dict[str, Path]:
    """Drop the wheel's files that only a build for another SOC wrote into the tree."""
    observed = build.sandbox.observe()
    job = build.job
    rows = build.context.generated.unedited(job.operator.name)
    ours = list(job.owner.soc_names)
    others = {
        p: row for p, row in rows.items() if list(row.soc_names) != ours and row.content != FOLDER
    }
    # A file that this build has left in the tree too is its own, though another's has equal bytes.
    own = set(_copies_of(rows.keys() - others.keys(), shipped, build))
    copies = {
        name: path for name, path in _copies_of(others, shipped, build).items() if name not in own
    }
    tracked = git.tracked(copies.values())
    # A stamp, say, may have spared this build from unpacking the same files again.
    has_used_them = bool((others.keys() - copies.values()).intersection(observed.queried))

    kept = dict(shipped)
    unclear = []
    for name, path in copies.items():
        if path in tracked:
            continue
        if _names_only_their_soc(name, others[path], ours):
            _log.debug(f"{job.label}: {name} does not ship, as a build for another SOC wrote it")
            del kept[name]
        elif not has_used_them:
            unclear.append(path)
    if unclear:  # it may be left over, or be written only if it is absent; building again tells
        _remove(unclear)
        name = os.path.relpath(min(unclear), job.operator.folder)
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


def _names_only_their_soc(name: str, row: Generated, ours: Collection[str]) -> bool:
    return any(word in name for word in set(row.soc_names).difference(ours))


def _remove(paths: Collection[str]) -> None:
    for path in sorted(paths, reverse=True):
        files.remove_output(path)
