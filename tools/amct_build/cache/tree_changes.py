"""Note what one build changed in the tree, and which older generated files it took over.

A fresh clone has no file of an earlier build. So such a file ships only if this build wrote it
again, or used that build's work, as it does when a stamp spares it from unpacking an archive.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from ..action import LOG, Action, Input, Inputs, Kind
from ..errors import AbortedError
from ..generated import PATCHED, Generated, new_build_id
from ..system import files, process
from ..system.digests import ABSENT, FOLDER, weak_signature
from ..system.lock import tag_of
from ..tracing.changes import NOT_SEEN, USERS, Change, changes_in
from ..tracing.fingerprints import Fingerprints
from ..tracing.infer import Inference


class TreeChanges:
    """The changes of one action that has an owner. Create it before the action starts."""

    def __init__(self, action: Action, fingerprints: Fingerprints, store: Path) -> None:
        assert action.owner
        self._action = action
        self._owner = action.owner
        self._fingerprints = fingerprints
        self._workspace = fingerprints.workspace
        self._generated = fingerprints.generated
        self._store = store
        self._build = new_build_id()
        self.before = self._generated.unedited(self._owner.operator)

    def record(self, inputs: Inputs, tasks: Mapping[str, str]) -> None:
        """Add the changes among the inputs to the list. `tasks` gives each path's writer."""
        owner = self._owner
        rows = {}
        for path, change in changes_in(inputs).items():
            if change.after != ABSENT and "/.git/" not in path:
                is_users = change.before == USERS
                content = PATCHED if is_users else self._fingerprints.digests.fingerprint(path)
                task = tasks.get(path, "")
                rows[path] = Generated(content, owner.operator, owner.soc_names, self._build, task)
        self._generated.add(rows)

    def builds_used(self, inference: Inference, inputs: Inputs) -> set[str]:
        """Return the earlier builds of which this one read or found a file."""
        found = {input.subject for input in inputs if input.kind in (Kind.FILE, Kind.EXISTS)}
        # To write into a folder is not to use what another build put there.
        found -= _with_folders(inference.outputs.paths)
        used = (found | inference.outputs.rewritten) & self.before.keys()
        return {self.before[path].build for path in used}

    def take_over(self, builds: Collection[str], own: Inputs) -> Inputs:
        """Count those builds' files in packages as this build's. Return `own` with them added."""
        written = changes_in(own)
        locations = _with_folders(written)
        starts = tuple(f"{folder.resolve()}/" for folder in self._workspace.packages)
        inputs = dict(own)
        rows = {}
        for path, row in self._generated.unedited(self._owner.operator).items():
            if path not in written:
                if row.build not in builds or self._has_counterpart(path, row, locations):
                    continue
                if path.startswith(starts) and row.content != FOLDER:
                    input = Input(Kind.CHANGE, path)
                    content = self._fingerprints.take(input)
                    inputs[input] = Change(content, content).fingerprint
            rows[path] = row._replace(build=self._build)
        self._generated.add(rows)
        return inputs

    def signatures(self) -> dict[str, str]:
        """Return the state of the tree, for a build that cannot be traced."""
        workspace, owner = self._workspace, self._owner
        # Other operators may be writing into their own folders at this moment.
        others = [folder for folder in workspace.operators if folder != owner.folder]
        skipped = {*map(str, (*others, *workspace.outputs, self._store))}
        tops = {os.path.realpath(top) for top in (workspace.root, owner.folder, *owner.packages)}
        return {path: weak_signature(path) for top in tops for path in _paths(top, skipped | tops)}

    def compare(self, old: Mapping[str, str]) -> tuple[Inputs, AbortedError | None]:
        """Return a change for all that differs from the old signatures.

        Also return an error, if a process is still writing one of those files.
        """
        new = self.signatures()
        changed = {path for path in {*old, *new} if old.get(path) != new.get(path)}
        unfinished = process.wait_for_writers(tag_of(self._workspace.home), changed)
        inputs = {}
        for path in changed:
            input = Input(Kind.CHANGE, path)
            before = USERS if path in old and path not in self.before else NOT_SEEN
            inputs[input] = Change(before, self._fingerprints.take(input)).fingerprint
        return inputs, still_running(self._action, "a process", unfinished) if unfinished else None

    def _has_counterpart(self, path: str, row: Generated, locations: Collection[str]) -> bool:
        """Tell whether it is k/ascend950/x.o, say, and this build wrote k/ascend910b."""
        folder = str(self._workspace.root)
        for name in os.path.relpath(path, folder).split("/"):
            for theirs, ours in zip(row.soc_names, self._owner.soc_names, strict=True):
                twin = name.replace(theirs, ours)
                if twin != name and f"{folder}/{twin}" in locations:
                    return True
            folder += f"/{name}"
        return False


def still_running(action: Action, program: str, path: str) -> AbortedError:
    doing = f"writing {os.path.basename(path)}" if path else "at work"
    return AbortedError(
        f"{program} was still running, and {doing}, long after the build of {action.name} ended",
        where=path,
        log=action.folder and action.folder / LOG,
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
