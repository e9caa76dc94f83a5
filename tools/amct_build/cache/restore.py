"""Bring the results that need no build into place, and do to the tree what their builds did.

For that, a result keeps the files that its build wrote into the tree, as `tree/PATH`.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from ..model import Entry, Job
from ..system import files
from .caches import Caches
from .changes import USERS, Change, changes_in
from .digests import ABSENT, FOLDER, LINK_TO
from .generated import Generated, names_of_soc, new_build_id
from .relocation import places_held

_MOST_BYTES = 64 << 20  # above this, it is an unpacked dependency or a build folder


def with_tree_changes(
    entry: Entry, job: Job, changes: Mapping[str, Change], caches: Caches
) -> Entry:
    """Add what is needed to repeat a build's changes to the tree."""
    root, folder = caches.tree.root, job.operator.folder.resolve()
    in_tree = {
        path: change
        for path, change in changes.items()
        if (files.is_inside(path, root) or files.is_inside(path, folder)) and "/.git/" not in path
    }
    names = {path: os.path.relpath(path, root) for path in in_tree}
    steps = {names[path]: row.step if (row := caches.generated.get(path)) else "" for path in names}
    entry = entry._replace(tree_changes=steps)

    is_file = (path for path in in_tree if os.path.isfile(path) and not os.path.islink(path))
    needed = [path for path in is_file if in_tree[path].before not in (USERS, in_tree[path].after)]
    # All or none of them, since a stamp without what it stands for would break the next build.
    if not all(files.is_inside(path, root) for path in needed):
        return entry
    if not _may_be_shared(needed, job, caches):
        is_for_others = any(not files.is_inside(path, folder) for path in needed)
        if not is_for_others or job.operator.settings.source:
            return entry
        entry = entry._replace(is_local=True)
    digests = dict(entry.digests)
    for path in needed:
        name = f"tree/{names[path]}"
        files.copy(Path(path), entry.path(name))
        digests[name] = caches.digests.digest(entry.path(name), ours=True)
    return entry._replace(digests=digests, has_tree_files=True)


def _may_be_shared(paths: list[str], job: Job, caches: Caches) -> bool:
    """Tell whether the files are small, not private, and the same in any checkout."""
    size = 0
    for path in paths:
        status = os.stat(path)
        size += status.st_size
        is_hidden = os.path.basename(path).startswith(".") and status.st_size  # .env, not .done
        if is_hidden or not status.st_mode & 0o044 or size > _MOST_BYTES:
            return False
    return not places_held(map(Path, paths), {}, caches.observer(job.toolchain))


def restore(job: Job, caches: Caches) -> Job:
    """The job with its own copy of a cached result; one to build, if that result is damaged."""
    if job.status == "cached" and job.entry:
        entry = caches.store.restore(job.entry, job.result, caches.digests)
        if not entry:
            return job._replace(
                status="to build", entry=None, reason="its cached result is damaged"
            )
        job = job._replace(entry=entry, seconds=0.0)
    if job.status in ("cached", "current") and job.entry and job.entry.tree_changes:
        _repeat_changes(job, job.entry, caches)
    return job


def _repeat_changes(job: Job, entry: Entry, caches: Caches) -> None:
    """Write and remove what the build would have. A file of the user's is never touched."""
    observer = caches.observer(job.toolchain)
    recorded = changes_in(entry.reads, observer.roots.expand)
    names = {os.path.normpath(f"{caches.tree.root}/{name}"): name for name in entry.tree_changes}
    changes = {path: recorded[path] for path in sorted(names) if recorded[path].before != USERS}

    def is_done(path: str) -> bool:
        return observer.look_up(f"file:{path}") == changes[path].after

    to_do = [path for path in changes if not is_done(path)] if entry.has_tree_files else []
    for path in reversed(to_do):  # in this order, a folder comes after all that is in it
        if caches.generated.get(path):
            files.remove_output(path)
    for path in to_do:
        if not os.path.lexists(path):
            _write(Path(path), changes[path], entry.path(f"tree/{names[path]}"), job)
    if not to_do and job.status == "current":
        return
    caches.forget_tree()

    # A copy of the tree may have had these files already, and has no list of them.
    build = new_build_id()
    rows = {}
    for path in filter(is_done, changes):
        content = caches.digests.fingerprint(path)
        step = entry.tree_changes[names[path]]
        rows[path] = Generated(content, job.operator.name, names_of_soc(job), build, step)
    caches.generated.add(rows)


def _write(path: Path, change: Change, kept: Path, job: Job) -> None:
    if change.after == FOLDER:
        path.mkdir(parents=True)
    elif change.after.startswith(LINK_TO):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(job.toolchain.roots.expand_text(change.after.removeprefix(LINK_TO)))
    elif change.after != ABSENT:
        files.copy(kept, path)
