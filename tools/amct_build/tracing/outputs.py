"""Work out from a trace which paths a build really changed, and what it knew of them before."""

import os
import re
import stat
from collections.abc import Collection, Iterator, Mapping

from ..generated import Generated
from ..system import files
from ..system.digests import ABSENT, FOLDER, signature
from .areas import Area
from .changes import NOT_SEEN, USERS, Change
from .log import NOTHING
from .trace import Trace

GIT_INDEX = re.compile(r"\.git/(.+/)?index$")  # .git/index, or .git/worktrees/x/index


def state_now(path: str) -> str:
    """Return a path's state, as the tracer would log it."""
    try:
        status = os.lstat(path)
    except OSError:
        return NOTHING
    if stat.S_ISLNK(status.st_mode):
        return "l"
    if stat.S_ISREG(status.st_mode):
        return ("x" if status.st_mode & 0o100 else "f") + signature(status)
    return "d" if stat.S_ISDIR(status.st_mode) else "o"


class ChangedPaths:
    """The paths that one build wrote or removed, in its own folder and elsewhere."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        # What is in a folder that was renamed into place has no records of its own.
        self._moved = {
            folder: list(_all_below(folder))
            for folder in trace.replaced
            if state_now(folder) == "d"
        }
        # Git rewrites its index as it reads it, but not what the index lists.
        changed = filter(self._has_changed, trace.old_states)
        self.paths = {path for path in changed if not GIT_INDEX.search(path)}
        self._new_folders = {
            path
            for path in self.paths
            if trace.areas[path] is not Area.OWN and trace.old_states[path] == NOTHING
        }
        self.paths.update(*self._moved.values())
        # These hold some of their old content, or were made from it.
        self.rewritten = set(filter(self._is_rewritten, self.paths & (trace.read | trace.updated)))

    def among(self, changes: Collection[str]) -> set[str]:
        """Return the outputs that one task's attempts at these paths gave."""
        moved = (self._moved.get(path, ()) for path in changes)
        return self.paths.intersection(changes).union(*moved)

    def is_in_new_folder(self, path: str) -> bool:
        folders = self._new_folders
        return bool(folders) and not folders.isdisjoint(files.folders_above(path))

    def is_temporary(self, path: str) -> bool:
        return self._is_new(path) and not os.path.lexists(path)

    def in_tree(self) -> list[str]:
        """List the lasting changes to the tree, other than those to git's own files."""
        paths = filter(self._trace.areas.is_in_tree, self.paths - self._trace.private)
        return [path for path in paths if "/.git/" not in path and not self.is_temporary(path)]

    def elsewhere(self) -> Iterator[str]:
        """Yield the lasting changes outside the tree that may steer the next build."""
        trace = self._trace
        for path in self.paths & trace.queried - trace.private:
            is_elsewhere = "/.git/" in path or not trace.areas.is_in_tree(path)
            if trace.areas[path] is Area.USER and is_elsewhere and not self.is_temporary(path):
                yield path

    def change(
        self, path: str, after: str, generated: Mapping[str, Generated], declared: Collection[str]
    ) -> Change:
        """Describe one change. `generated` is what earlier builds had left before this one."""
        trace = self._trace
        known = generated[path].content if path in generated else ""
        if "/.git/" in path:  # as by `git submodule update`, which nothing else can repeat
            return Change(USERS, after)
        if path in self.rewritten:
            return Change(known or USERS, after)
        if self._is_new(path):
            # As after `rm -rf`: had the folder been there, the build might have emptied it.
            is_queried = path in trace.queried or after == FOLDER
            is_missed = is_queried and trace.first_states.get(path) == NOTHING
            # Had there been an older output of a rule, it would have been removed first.
            return Change(ABSENT if is_missed and path not in declared else NOT_SEEN, after)
        if after == ABSENT and not known:
            return Change(USERS, after)
        return Change((known or after) if path in trace.queried else NOT_SEEN, after)

    def _is_new(self, path: str) -> bool:
        return self._trace.old_states.get(path, NOTHING) == NOTHING or self.is_in_new_folder(path)

    def _is_rewritten(self, path: str) -> bool:
        return path in self._trace.old_states and not self.is_in_new_folder(path)

    def _has_changed(self, path: str) -> bool:
        """Tell whether an attempt to change a path succeeded. The log holds only the attempt."""
        old = self._trace.old_states[path]
        if old == "l" and os.path.islink(path):
            return self._trace.first_states.get(path) != f"l{os.readlink(path)}"
        return old == NOTHING or old != state_now(path) or path in self._trace.confirmed


def _all_below(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        yield from (f"{parent}/{name}" for name in (*folders, *names))
