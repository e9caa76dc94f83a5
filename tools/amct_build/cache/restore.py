"""Bring the results that need no build into place."""

import os

from ..model import Entry, Job
from ..system import files
from .caches import Caches


def restore(job: Job, caches: Caches) -> Job:
    """The job with its own copy of a cached result; one to build, if that result is damaged."""
    if job.status == "cached" and job.entry:
        entry = caches.store.restore(job.entry, job.result, caches.digests)
        if not entry:
            return job._replace(
                status="to build", entry=None, reason="its cached result is damaged"
            )
        job = job._replace(entry=entry, seconds=0.0)
        _recognise_outputs(job, entry, caches)
    if job.status in ("cached", "current"):
        _write_into_tree(job, caches)
    return job


def _recognise_outputs(job: Job, entry: Entry, caches: Caches) -> None:
    """A copy of the tree may hold files just as this build wrote them. They are no sources."""
    observer = caches.observer(job.toolchain)
    paths = [
        observer.roots.expand(fact.removeprefix("made:"))
        for fact, value in entry.reads.items()
        if fact.startswith("made:{tree}/") and "/../" not in fact and observer[fact] == value
    ]
    caches.generated.add(job.operator.name, paths, paths)


def _write_into_tree(job: Job, caches: Caches) -> None:
    """Write what its build would have, where setup.py or another operator may look for it."""
    entry = job.entry
    for name in entry.names("tree") if entry else ():
        assert entry
        path = caches.tree.root / name
        is_free = not os.path.lexists(path) or str(path) in caches.generated
        if is_free and caches.digests.digest(path) != entry.digests[f"tree/{name}"]:
            files.remove(path)
            files.copy(entry.path(f"tree/{name}"), path)
            caches.generated.add(job.operator.name, [str(path)], [str(path)])
