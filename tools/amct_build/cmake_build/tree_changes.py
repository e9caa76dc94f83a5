"""Note what one build changed in the tree, and which older generated files it took over.

A fresh clone has no file of an earlier build. So such a file ships only if this build wrote it
again, or used that build's work, as it does when a stamp spares it from unpacking an archive.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping

from ..cache.changes import MADE, NOT_SEEN, USERS, Change, changes_in
from ..cache.conclusions import Conclusions
from ..cache.digests import ABSENT, FOLDER, mark_of
from ..cache.generated import PATCHED, Generated, names_of_soc, new_build_id
from ..errors import BuildError
from ..model import Facts, Job
from ..system import files, process
from ..system.lock import tag_of
from .runner import BuildContext


class TreeChanges:
    """Create it before the build starts."""

    def __init__(self, job: Job, context: BuildContext) -> None:
        self._job = job
        self._context = context
        self._generated = context.caches.generated
        self._build = new_build_id()
        self.before = self._generated.unedited(job.operator.name)

    def record(self, facts: Facts, steps: Mapping[str, str]) -> None:
        """Add what the `made` facts say to the list. `steps` gives each path's writer."""
        name, soc = self._job.operator.name, names_of_soc(self._job)
        rows = {}
        for path, change in changes_in(facts).items():
            if change.after != ABSENT and "/.git/" not in path:
                is_users = change.before == USERS
                content = PATCHED if is_users else self._context.caches.digests.fingerprint(path)
                rows[path] = Generated(content, name, soc, self._build, steps.get(path, ""))
        self._generated.add(rows)

    def builds_used(self, seen: Conclusions, inputs: Facts) -> set[str]:
        """Return the earlier builds of which this one read or found a file."""
        found = {fact.partition(":")[2] for fact in inputs if fact.startswith(("file:", "exists:"))}
        # To write into a folder is not to use what another build put there.
        found -= _with_folders(seen.outputs.paths)
        used = (found | seen.outputs.rewritten) & self.before.keys()
        return {self.before[path].build for path in used}

    def take_over(self, builds: Collection[str], own: Facts) -> Facts:
        """Count those builds' files in packages as this build's. Return `own` with their facts."""
        written = changes_in(own)
        places = _with_folders(written)
        tree = self._context.tree
        packages = [folder for op in tree.operators for folder in op.packages.values()]
        starts = tuple(f"{folder.resolve()}/" for folder in packages)
        observer = self._context.caches.observer(self._job.toolchain)
        facts = dict(own)
        rows = {}
        for path, row in self._generated.unedited(self._job.operator.name).items():
            if path not in written:
                if row.build not in builds or self._has_counterpart(path, row, places):
                    continue
                if path.startswith(starts) and row.content != FOLDER:
                    content = observer.look_up(MADE + path)
                    facts[MADE + path] = Change(content, content).value
            rows[path] = row._replace(build=self._build)
        self._generated.add(rows)
        return facts

    def _has_counterpart(self, path: str, row: Generated, places: Collection[str]) -> bool:
        """Tell whether it is k/ascend950/x.o, say, and this build wrote k/ascend910b."""
        folder = f"{self._context.tree.root}"
        for name in os.path.relpath(path, folder).split("/"):
            for theirs, ours in zip(row.soc, names_of_soc(self._job), strict=True):
                twin = name.replace(theirs, ours)
                if twin != name and f"{folder}/{twin}" in places:
                    return True
            folder += f"/{name}"
        return False

    def marks(self) -> dict[str, str]:
        """Take the state of the tree, for a build that cannot be watched."""
        tree, operator = self._context.tree, self._job.operator
        # Other operators may be writing into their own folders at this moment.
        others = [op.folder for op in tree.operators if op != operator]
        skipped = {*map(str, (*others, *tree.outputs, self._context.caches.store.folder))}
        tops = {
            os.path.realpath(p) for p in (tree.root, operator.folder, *operator.packages.values())
        }
        return {path: mark_of(path) for top in tops for path in _paths(top, skipped | tops)}

    def compare(self, old_marks: Mapping[str, str]) -> Facts:
        """Return `made` facts for all that differs from these marks."""
        marks = self.marks()
        changed = {path for path in {*old_marks, *marks} if old_marks.get(path) != marks.get(path)}
        if path := process.wait_for_writers(tag_of(self._context.tree), changed):
            raise still_running(self._job, "a process", path)
        observer = self._context.caches.observer(self._job.toolchain)
        facts = {}
        for path in changed:
            before = USERS if path in old_marks and path not in self.before else NOT_SEEN
            facts[MADE + path] = Change(before, observer.look_up(MADE + path)).value
        return facts


def still_running(job: Job, program: str, path: str) -> BuildError:
    doing = f"writing {os.path.basename(path)}" if path else "at work"
    return BuildError(
        f"{program} was still running, and {doing}, long after {job.operator.name}'s build ended",
        where=path,
        log=job.log,
        fix="have the build wait for what it starts in the background",
    )


def _with_folders(paths: Iterable[str]) -> set[str]:
    found = set(paths)
    for folder in set(map(os.path.dirname, found)):
        found.update((folder, *files.folders_above(folder)))
    return found


def _paths(folder: str, skipped: Collection[str]) -> Iterator[str]:
    """Yield all below a folder, but for git's files, byte code and Python environments."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if name not in (".git", "__pycache__")
            and f"{parent}/{name}" not in skipped
            and not os.path.exists(f"{parent}/{name}/pyvenv.cfg")
        ]
        yield from (f"{parent}/{name}" for name in (*folders, *names))
